"""Base classes of the parameter models that every task defines."""

from roadeye.core.params import Params
from roadeye.data.params import DataParams, SplitParams
from roadeye.engines.params import ExportParams
from roadeye.training.params import EncoderParams, TrainParams


class TaskParams(Params):
    """One task's section of `params.yaml`. Subclasses narrow the types and give the defaults."""

    data: DataParams = DataParams()
    split: SplitParams = SplitParams()
    prepare: Params
    model: EncoderParams
    train: TrainParams
    export: ExportParams = ExportParams()
    calibrate: Params


class Preprocessing(Params):
    """The transform from a source image to the network input, as the prepare stage fitted it."""


class Thresholds(Params):
    """The postprocessing settings that the calibrate stage chose."""
