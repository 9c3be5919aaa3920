import cv2
import numpy as np
import pytest

from roadeye.data import duplicates
from roadeye.data.duplicates import extract_features, link_duplicate_frames
from roadeye.data.formats.images import read_image
from roadeye.data.identity import classify_frames, compute_fingerprint, compute_pixel_hash
from roadeye.data.manifest import Frame
from tests.helpers import get_shared_path, make_crack_frame, make_texture


def encode_as_jpeg(grey, quality):
    content = cv2.imencode(".jpg", np.ascontiguousarray(grey), [cv2.IMWRITE_JPEG_QUALITY, quality])
    return cv2.imdecode(content[1], cv2.IMREAD_GRAYSCALE)


def rotate_image(grey, degrees):
    size = grey.shape[::-1]
    matrix = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), degrees, 1)
    return cv2.warpAffine(grey, matrix, size)


def make_surface(seed, size=(320, 256)):
    return cv2.resize(make_texture(seed, (size[0] // 3, size[1] // 3)), size)


def link_images(images):
    frames = [
        Frame(str(index), pixel_hash=compute_pixel_hash(x), fingerprint=compute_fingerprint(x))
        for index, x in enumerate(images)
    ]
    link_duplicate_frames(frames, list(map(extract_features, images)))
    return frames


def find_linked_pairs(images):
    """Return the (earlier, later) indices of all duplicates and overlaps."""
    return {
        (int(other), index)
        for index, frame in enumerate(link_images(images))
        for other in [frame.original, *frame.overlaps]
        if int(other) < index
    }


TRANSFORMS = {
    "re-encoded": lambda grey: grey,
    "resized": lambda grey: cv2.resize(grey, None, fx=0.6, fy=0.6, interpolation=cv2.INTER_AREA),
    "stretched": lambda grey: cv2.resize(grey, (416, 416), interpolation=cv2.INTER_AREA),
    "darkened": lambda grey: (160 * (grey / 255) ** 1.5).astype(np.uint8),
    "mirrored": np.fliplr,
    "flipped and darkened": lambda grey: np.flipud(grey) // 2,
    "rotated by 90 degrees": np.rot90,
    "rotated by 12 degrees": lambda grey: rotate_image(grey, 12),
    "cropped by 2%": lambda grey: grey[len(grey) // 50 :, len(grey) // 50 :],
    "cropped by 10% and mirrored": lambda grey: grey[len(grey) // 10 :, : len(grey) // 10 : -1],
}


def test_each_transformed_copy_is_linked_to_its_source_only():
    images = [make_surface(seed) for seed in range(400)]
    transforms = enumerate(TRANSFORMS.values())
    copies = [encode_as_jpeg(transform(images[index]), 70) for index, transform in transforms]
    assert find_linked_pairs(images + copies) == {(i, 400 + i) for i in range(len(copies))}


def test_crops_are_linked_if_they_overlap_by_half_but_not_if_they_are_adjacent():
    surface = make_surface(0, (480, 128))
    crops = [surface[:, left : left + 160] for left in (0, 80, 160, 320)]
    assert find_linked_pairs(crops) == {(0, 1), (1, 2)}


def test_distinct_frames_with_a_common_bonnet_and_marking_are_not_linked():
    images = [make_surface(seed) for seed in range(30)]
    for image in images:
        image[200:] = make_surface(99)[200:]
        cv2.line(image, (100, 0), (40, 200), 250, 8)
    assert not find_linked_pairs(images + [make_crack_frame(seed)[0] for seed in range(100)])


@pytest.mark.parametrize("shape", [(64, 64), (1, 1), (2, 3000)])
def test_uniform_frames_are_linked_only_if_their_pixels_are_equal(shape):
    images = [np.full(shape, level, np.uint8) for level in (0, 100, 200, 100)]
    assert find_linked_pairs(images) == {(1, 3)}


@pytest.mark.parametrize("jitter_px", [0, 12])
def test_a_stationary_camera_costs_a_linear_number_of_verifications(monkeypatch, jitter_px):
    verified_pairs, verify_overlap = [], duplicates._verify_overlap

    def count_verification(*pair):
        verified_pairs.append(pair)
        return verify_overlap(*pair)

    monkeypatch.setattr(duplicates, "_verify_overlap", count_verification)
    surface, rng = make_surface(0, (180, 150)), np.random.default_rng(0)
    crops = [
        surface[y : y + 128, x : x + 160] for x, y in rng.integers(jitter_px + 1, size=(150, 2))
    ]
    frames = link_images([(crop + rng.normal(0, 2, crop.shape)).astype(np.uint8) for crop in crops])
    assert len(verified_pairs) <= 6 * len(frames)
    linked = {frame.original for frame in frames if frame.overlaps} or {"0"}
    assert all(frame.original in linked for frame in frames)


def test_real_frames_from_one_camera_are_linked_only_to_their_own_copies():
    paths = sorted(get_shared_path("data/paveseg/images").iterdir())
    images = [read_image(path, colour=False) for path in paths]
    transforms = list(TRANSFORMS.values())
    copies = [
        encode_as_jpeg(transforms[index % len(transforms)](image), 60)
        for index, image in enumerate(images)
    ]
    assert find_linked_pairs(images + copies) == {(i, i + len(images)) for i in range(len(images))}


def test_fingerprint_definition_is_stable():
    """Ledgers and bundles store fingerprints."""
    grey = (np.arange(64 * 64) ** 2 % 251).reshape(64, 64).astype(np.uint8)
    assert compute_fingerprint(grey)[:16] == "59bdf4aebc277f2f"


def test_pixel_hash_depends_on_the_shape():
    grey = make_texture(0)
    assert compute_pixel_hash(grey) != compute_pixel_hash(grey.reshape(grey.shape[::-1]))


def test_frames_are_classified_by_pixels_and_label_and_not_by_name():
    existing = [Frame(name, pixel_hash=name, label_hash="old") for name in "ab"]
    new, duplicate, correction = incoming = [
        Frame("a", pixel_hash="c", label_hash="old"),
        Frame("x", pixel_hash="a", label_hash="old"),
        Frame("y", pixel_hash="b", label_hash="new"),
    ]
    changes = classify_frames(incoming, existing)
    assert changes.new == [new]
    assert changes.duplicates == [(duplicate, existing[0])]
    assert changes.corrections == [(correction, existing[1])]
