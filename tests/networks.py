"""Networks and datasets for tests. Importing this needs neither DVC, MLflow nor OpenVINO."""

import torch

from roadeye.tasks.cracks.params import CrackPreprocessing
from roadeye.tasks.lanes.data.view import LaneView
from roadeye.tasks.registry import TASKS
from roadeye.training.components import TrainingComponents
from roadeye.workspace.config import WorkspaceConfig

PREPROCESSING = {
    "cracks": CrackPreprocessing(),
    "lanes": LaneView(width_px=96, height_px=64, horizon_cut=0, bonnet_cut=0, max_lanes=4),
}
CHANNEL_COUNTS = {"cracks": 2, "lanes": 3}


def build_network(task, **model):
    return TASKS[task].build_network(TASKS[task].model_type(**model), PREPROCESSING[task])


def build_components(task, dataset=None, **model):
    """Return seeded training components with the default losses and a constant validation score."""
    torch.manual_seed(0)
    network = build_network(task, **model)
    objective = TASKS[task].build_objective(network, WorkspaceConfig().get_task_params(task))
    return TrainingComponents(network, objective, dataset, lambda engine: {"score": 0})
