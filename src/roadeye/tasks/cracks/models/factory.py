"""Building the crack network that `model.network` names."""

from roadeye.tasks.cracks.models.baselines import BiSeNet, SegNet
from roadeye.tasks.cracks.models.segmenter import DilatedSegmenter, Segmenter
from roadeye.tasks.cracks.params import CrackModelParams


def build_segmenter(params: CrackModelParams, in_channels: int) -> Segmenter:
    """Build the network with random weights, for inputs with `in_channels` channels."""
    if params.network == "segnet":
        return SegNet(in_channels)
    if params.network == "bisenet":
        return BiSeNet(in_channels, params.encoder)
    return DilatedSegmenter(in_channels, params)
