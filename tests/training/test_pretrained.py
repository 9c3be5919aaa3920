import pytest
import timm
import torch
from safetensors.torch import save_file

from roadeye.core.errors import FileError, RoadeyeError
from roadeye.training.encoders import freeze_stages
from roadeye.training.params import EncoderParams
from roadeye.training.pretrained import load_pretrained
from roadeye.workspace.config import WorkspaceConfig
from tests.helpers import run_command
from tests.networks import build_network


@pytest.mark.parametrize("name", ["resnet18", "efficientnet_lite0", "convnext_atto"])
def test_grey_encoder_matches_rgb_model_on_equal_channels(tmp_path, name):
    # Batch statistics keep a random network's output from vanishing, and float64 keeps it exact.
    source = timm.create_model(name).double()
    network = build_network("cracks", encoder=name).double()
    save_file(source.state_dict(), tmp_path / "w.safetensors")
    load_pretrained(network, EncoderParams(encoder=name, pretrained="w.safetensors"), tmp_path)
    grey = torch.rand(2, 1, 64, 64, dtype=torch.float64)
    expected = source.forward_intermediates(grey.repeat(1, 3, 1, 1), intermediates_only=True)[-2]
    actual = network.encoder(grey.repeat(1, 2, 1, 1))[-1]
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("stored", "name"), [("resnet18", "resnet34"), ("resnet34", "resnet18")])
def test_weights_of_another_architecture_are_rejected(tmp_path, stored, name):
    save_file(timm.create_model(stored).state_dict(), tmp_path / "w.safetensors")
    params = EncoderParams(encoder=name, pretrained="w.safetensors")
    with pytest.raises(FileError, match=f"not {name} weights"):
        load_pretrained(build_network("cracks", encoder=name), params, tmp_path)


def test_unknown_encoder_name_is_rejected_with_suggestions():
    with pytest.raises(RoadeyeError, match=r"cracks\.model\.encoder.*convnext_atto"):
        WorkspaceConfig().apply_overrides({"cracks": {"model": {"encoder": "convnext_ato"}}}, "")


def test_encoder_without_a_feature_pyramid_is_rejected():
    with pytest.raises(RoadeyeError, match=r"strides \[4, 8, 16\]"):
        build_network("cracks", encoder="vit_tiny_patch16_224")


def test_freezing_two_stages_ends_at_the_stride_8_map():
    encoder = build_network("cracks", encoder="convnext_atto").encoder
    freeze_stages(encoder, 2)
    for name, parameter in encoder.named_parameters():
        assert parameter.requires_grad == name.startswith("stages.2"), name


def test_offline_download_error_names_the_remedy(workspace, tmp_path):
    params = workspace / "params.yaml"
    params.write_text(params.read_text().replace("pretrained: null", "pretrained: imagenet"))
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    output = run_command("roadeye", "train", "cracks", cwd=workspace, ok=False, **offline)
    assert "timm/resnet18.a1_in1k" in output
    assert "set model.pretrained" in output


@pytest.mark.slow
@pytest.mark.parametrize("encoder", ["resnet18", "resnet50", "efficientnet_lite0"])
def test_hub_weights_load_by_name(tmp_path, encoder):
    network = build_network("cracks", encoder=encoder, encoder_stride=32)
    load_pretrained(network, EncoderParams(encoder=encoder), tmp_path)
    norms = [m for m in network.encoder.modules() if isinstance(m, torch.nn.BatchNorm2d)]
    assert all(norm.running_mean.any() for norm in norms)
