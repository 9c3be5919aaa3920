import cv2
import pytest

from roadeye.core.errors import RoadeyeError
from roadeye.data.identity import compute_fingerprint, compute_pixel_hash
from roadeye.data.leakage import check_split_leakage, find_seen_splits, merge_seen_frames
from roadeye.data.manifest import Frame
from tests.helpers import make_texture


def make_frame(grey, image_hash, **fields):
    pixel_hash, fingerprint = compute_pixel_hash(grey), compute_fingerprint(grey)
    return Frame(
        "a", image_hash=image_hash, pixel_hash=pixel_hash, fingerprint=fingerprint, **fields
    )


@pytest.mark.parametrize(("seen", "split"), [("train", "val"), ("train", "test"), ("val", "test")])
def test_a_frame_seen_in_an_earlier_split_cannot_be_held_out(seen, split):
    frames = [Frame("a.png", image_hash="a")]
    check_split_leakage(frames, "val", {"a": "val", "b": "train"})
    with pytest.raises(RoadeyeError, match=r"a\.png"):
        check_split_leakage(frames, split, {"a": seen})


def test_a_seen_frame_is_recognised_after_retagging_or_re_encoding():
    uniform = make_texture(0) * 0
    trained = [
        make_frame(make_texture(0), "a", split="train"),
        make_frame(uniform, "b", split="val"),
    ]
    re_encoded = cv2.imdecode(cv2.imencode(".jpg", make_texture(0))[1], cv2.IMREAD_GRAYSCALE)
    frames = [
        make_frame(grey, "new") for grey in (make_texture(0), re_encoded, uniform, make_texture(1))
    ]
    seen_splits = find_seen_splits(frames, merge_seen_frames(trained, {}))
    assert seen_splits == [{"train"}, {"train"}, {"val"}, set()]


def test_a_record_of_file_hashes_recognises_a_retagged_frame_by_its_first_hash():
    frame = make_frame(make_texture(0), "retagged", first_image_hash="first")
    assert find_seen_splits([frame], {"first": "train"}) == [{"train"}]
