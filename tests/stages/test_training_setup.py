import pytest
import timm
from safetensors.torch import save_file

from roadeye.stages.training_setup import build_training_components
from roadeye.tasks.registry import TASKS
from roadeye.training.trainer import train_network
from roadeye.workspace.config import read_config
from roadeye.workspace.layout import Workspace


@pytest.mark.parametrize(
    ("encoder_name", "pretrained", "stages", "frozen_prefixes"),
    [
        ("resnet18", "w.safetensors", 1, ("conv1", "bn1", "layer1")),
        ("efficientnet_lite0", "w.safetensors", 1, ("conv_stem", "bn1", "blocks.0", "blocks.1")),
        ("resnet18", "w.safetensors", 0, ()),
        ("resnet18", None, 1, ()),
    ],
)
def test_frozen_stages_are_unchanged_by_training_only_if_pretrained(
    built_cracks, tmp_path, encoder_name, pretrained, stages, frozen_prefixes
):
    save_file(timm.create_model(encoder_name).state_dict(), tmp_path / "w.safetensors")
    train = {"epochs": 2, "steps_per_epoch": 1, "frozen_stages": stages}
    overlay = {
        "cracks": {"model": {"encoder": encoder_name, "pretrained": pretrained}, "train": train}
    }
    params = read_config(built_cracks / "params.yaml").apply_overrides(overlay, "test").cracks
    prepared = Workspace(built_cracks).get_prepared_directory("cracks")
    components = build_training_components(TASKS["cracks"], params, prepared, tmp_path)
    encoder = components.network.encoder
    before = {key: tensor.clone() for key, tensor in encoder.state_dict().items()}
    train_network(components, params.train, lambda row: None)
    unchanged_keys = {
        key for key, tensor in encoder.state_dict().items() if tensor.cpu().equal(before[key])
    }
    assert unchanged_keys == {key for key in before if key.startswith(frozen_prefixes)}
