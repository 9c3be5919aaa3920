import numpy as np
import pytest
import torch

from roadeye.data.manifest import Frame
from roadeye.data.shards import Shard, write_shard
from roadeye.engines.torch_engine import TorchEngine
from roadeye.tasks.cracks.data.crops import CrackCropDataset
from roadeye.tasks.cracks.data.labels import IGNORED, encode_truth
from roadeye.tasks.cracks.data.preparation import pack_example
from roadeye.tasks.cracks.models.objective import CrackObjective
from roadeye.tasks.cracks.params import CrackPreprocessing, CrackTrainParams
from roadeye.tasks.cracks.tiling import compute_tiled_logits
from tests.networks import build_network

PAPER_MODEL = {"encoder": "resnet50", "encoder_stride": 32, "decoder": "linear", "decoder_width": 2}


def sample_crops(directory, truth, **params):
    grey = np.where(truth == 1, 30, 160).astype(np.uint8)
    preprocessing = CrackPreprocessing(scale=1, msr=False)
    record = pack_example(grey, encode_truth(truth), preprocessing)
    write_shard(directory / "s", [Frame("a", positives=int((truth == 1).sum()))], [record])
    crops = CrackCropDataset(Shard(directory / "s"), preprocessing, CrackTrainParams(**params))
    return [crops.load_example(index, np.random.default_rng(index)) for index in range(100)]


def test_crack_share_sets_fraction_of_crops_with_aligned_cracks(tmp_path):
    truth = np.zeros((2000, 2000), np.uint8)
    truth[900:920, 900:1000] = 1
    crops = [
        crop for crop in sample_crops(tmp_path, truth, crack_share=0.6) if crop["target"].any()
    ]
    assert 45 <= len(crops) <= 75
    for crop in crops:
        assert crop["pixels"].shape == (256, 256, 1)
        assert np.corrcoef(crop["pixels"].ravel(), crop["target"].ravel())[0, 1] < -0.97


def test_pasted_cracks_are_added_to_target(tmp_path):
    truth = np.zeros((2000, 2000), np.uint8)
    truth[900:920, 900:1000] = 1
    crops = sample_crops(tmp_path, truth, crack_share=0.5, paste_share=1)
    with_cracks = [crop for crop in crops if crop["target"].any()]
    assert 65 <= len(with_cracks) <= 85
    for crop in with_cracks:
        assert np.corrcoef(crop["pixels"].ravel(), crop["target"].ravel())[0, 1] < -0.9


def test_ignored_pixels_have_zero_weight_in_frame_smaller_than_crop(tmp_path):
    truth = np.zeros((32, 33), np.uint8)
    truth[4:8], truth[16:] = 1, IGNORED
    for crop in sample_crops(tmp_path, truth):
        assert 0.3 < crop["weight"].mean() < 0.55
        assert crop["target"].max() <= 1


def test_loss_is_independent_of_ignored_pixels():
    objective = CrackObjective(torch.nn.Identity(), CrackTrainParams())
    target, weight = torch.tensor([[1.0, 0, 0]]), torch.tensor([[1.0, 1, 0]])
    low_logit_losses, high_logit_losses = (
        objective(torch.tensor([[0.0, 0, x]]), target, weight) for x in (-9, 9)
    )
    assert low_logit_losses == high_logit_losses
    assert low_logit_losses["cross_entropy"] == pytest.approx(np.log(2))
    assert low_logit_losses["dice"] == pytest.approx(1 / 3)


def test_linear_decoder_has_two_channels_and_configured_dilation():
    laterals = build_network("cracks", **PAPER_MODEL).decoder.laterals
    shapes = [(c.in_channels, c.out_channels, c.kernel_size[0], c.dilation[0]) for c in laterals]
    assert shapes == [(2048, 2, 1, 1), (1024, 2, 3, 4), (512, 2, 3, 2), (256, 2, 3, 1)]
    undilated = build_network("cracks", **PAPER_MODEL, dilation=False).decoder.laterals
    assert {convolution.dilation for convolution in undilated} == {(1, 1)}


@pytest.mark.parametrize("size", [(32, 32), (33, 95), (1, 70)])
def test_logits_have_input_size(size):
    engine = TorchEngine(build_network("cracks"))
    assert next(compute_tiled_logits(engine, [np.zeros((*size, 2), np.uint8)])).shape == size


def test_tiled_logits_match_full_frame_logits():
    torch.manual_seed(0)
    engine = TorchEngine(build_network("cracks"))
    pixels = np.random.default_rng(0).integers(0, 255, (70, 1301, 2), np.uint8)
    expected = next(compute_tiled_logits(engine, [pixels]))
    assert np.abs(next(compute_tiled_logits(engine, [pixels], 768, 256)) - expected).max() < 1e-4
    assert np.abs(next(compute_tiled_logits(engine, [pixels], 256, 0)) - expected).max() > 1e-2
