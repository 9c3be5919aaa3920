"""Finding frames that show the same surface: flipped, rotated, resized, cropped or overlapping.

Fingerprints find the pixel-aligned duplicates. For the rest, matching ORB descriptors nominate a
few pairs per frame, RANSAC aligns each pair, and the correlation of the aligned textures decides.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from roadeye.data.identity import make_thumbnail, match_fingerprints
from roadeye.data.manifest import Frame

_THUMBNAIL_SIDE_PX = 128
_MAX_KEYPOINTS = 192
_DESCRIPTOR_BYTES = 32
_MAX_VOTE_DISTANCE_BITS = 40
_MAX_MATCH_DISTANCE_BITS = 64
_SORT_PASSES = 16
_MIN_VOTES = 3
_MAX_CANDIDATES_PER_FRAME = 6
_MIN_INLIERS = 8
_MIN_OVERLAP_FRACTION = 0.3
_MAX_SCALE_RATIO = 1.6
_MIN_CORRELATION = 0.7


@dataclass(frozen=True)
class ImageFeatures:
    """What the search keeps of one frame, about 30 kB."""

    thumbnail: np.ndarray
    """(h, w) uint8 with about 128 x 128 pixels: the local contrast of the whole frame."""
    points: np.ndarray
    """(N, 2) float32 keypoints, as (x, y) in the thumbnail."""
    descriptors: np.ndarray
    """(2, N, 32) uint8: each keypoint's descriptor in the thumbnail, and in its mirror image."""


def extract_features(grey: np.ndarray) -> ImageFeatures:
    """Compute the features of an (H, W) uint8 frame."""
    aspect_root = np.clip(np.sqrt(grey.shape[1] / grey.shape[0]), 1 / 3, 3)
    size = (round(_THUMBNAIL_SIDE_PX * aspect_root), round(_THUMBNAIL_SIDE_PX / aspect_root))
    resized = make_thumbnail(grey, size)
    detail = cv2.GaussianBlur(resized, (0, 0), 1) - cv2.GaussianBlur(resized, (0, 0), 3)
    # Dividing by the local amplitude cancels the exposure, and spreads the keypoints evenly.
    amplitude = cv2.blur(np.abs(detail), (9, 9)) + 0.2
    thumbnail = np.clip(128 + 40 * detail / amplitude, 0, 255).astype(np.uint8)
    orb = cv2.ORB.create(_MAX_KEYPOINTS, scaleFactor=1.12, nlevels=3, edgeThreshold=8)
    keypoints, descriptors = orb.detectAndCompute(thumbnail, None)
    if not keypoints:
        no_descriptors = np.empty((2, 0, _DESCRIPTOR_BYTES), np.uint8)
        return ImageFeatures(thumbnail, np.empty((0, 2), np.float32), no_descriptors)
    points = np.array([keypoint.pt for keypoint in keypoints], np.float32)
    for keypoint in keypoints:
        keypoint.pt = (size[0] - 1 - keypoint.pt[0], keypoint.pt[1])
        keypoint.angle = (180 - keypoint.angle) % 360
    orb.setEdgeThreshold(0)  # `compute` must drop no keypoint.
    mirrored_descriptors = orb.compute(cv2.flip(thumbnail, 1), keypoints)[1]
    return ImageFeatures(thumbnail, points, np.stack([descriptors, mirrored_descriptors]))


def link_duplicate_frames(frames: Sequence[Frame], features: Sequence[ImageFeatures]) -> None:
    """Set `original` and `overlaps` on each frame. `features` has one item per frame."""
    if not frames:
        return
    originals = np.arange(len(frames))
    is_representative = np.zeros(len(frames), bool)
    first_index_by_pixels: dict[str, int] = {}
    fingerprints = [frame.fingerprint for frame in frames]
    for index, matches in enumerate(match_fingerprints(fingerprints, fingerprints)):
        first_index = first_index_by_pixels.setdefault(frames[index].pixel_hash, index)
        earlier_indices = np.append(matches[matches < index], first_index)
        # One frame stands for its duplicates, so that a stationary camera adds no pairs to verify.
        is_representative[index] = not is_representative[earlier_indices].any()
        linked_originals = np.unique(originals[earlier_indices])
        originals[index] = linked_originals[0]
        if len(linked_originals) > 1:
            originals[np.isin(originals, linked_originals)] = linked_originals[0]
    for frame, original_index in zip(frames, originals.tolist(), strict=True):
        frame.original = frames[original_index].image

    indices = np.flatnonzero(is_representative).tolist()
    for pair in sorted(_nominate_pairs([features[index] for index in indices])):
        first, second = (indices[position] for position in pair)
        if originals[first] != originals[second] and _verify_overlap(
            features[first], features[second]
        ):
            frames[first].overlaps.append(frames[second].image)
            frames[second].overlaps.append(frames[first].image)


def _nominate_pairs(features: Sequence[ImageFeatures]) -> Iterator[tuple[int, int]]:
    """Yield each frame's few likeliest matches, as index pairs, in O(n log n) time.

    This is locality-sensitive hashing: sorted by a random subset of their bytes, similar
    descriptors are often adjacent. Each such adjacency is a vote for a pair of frames.
    """
    rows = [item.descriptors.reshape(-1, _DESCRIPTOR_BYTES) for item in features]
    descriptors = np.concatenate(rows)
    frame_indices = np.repeat(np.arange(len(rows)), list(map(len, rows)))
    rng, matches = np.random.default_rng(0), []
    for _ in range(_SORT_PASSES):
        key_bytes = descriptors.take(rng.permutation(_DESCRIPTOR_BYTES)[:8], axis=1)
        order = np.argsort(key_bytes.view(">u8").ravel(), kind="stable")
        words = descriptors.view(np.uint64)[order]
        distances = np.bitwise_count(words[:-1] ^ words[1:]).sum(axis=1)
        positions = np.flatnonzero(distances <= _MAX_VOTE_DISTANCE_BITS)
        matches.append(np.sort([order[positions], order[positions + 1]], axis=0))
    frame_pairs = frame_indices[np.unique(np.hstack(matches), axis=1)]
    pairs, votes = np.unique(frame_pairs, axis=1, return_counts=True)
    eligible = (pairs[0] != pairs[1]) & (votes >= _MIN_VOTES)
    ranking = np.argsort(-votes[eligible], kind="stable")
    candidate_counts = Counter[int]()
    for first, second in pairs.T[eligible][ranking].tolist():
        if min(candidate_counts[first], candidate_counts[second]) < _MAX_CANDIDATES_PER_FRAME:
            candidate_counts.update((first, second))
            yield first, second


def _align_frames(first: ImageFeatures, second: ImageFeatures) -> Iterator[np.ndarray]:
    """Yield the plausible (2, 3) affine transforms from `first`'s thumbnail to `second`'s."""
    matcher = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True)
    for descriptors in first.descriptors:
        matches = matcher.match(descriptors, second.descriptors[0])
        matches = [match for match in matches if match.distance <= _MAX_MATCH_DISTANCE_BITS]
        if len(matches) < _MIN_INLIERS:
            continue
        transform, inliers = cv2.estimateAffine2D(
            first.points[[match.queryIdx for match in matches]],
            second.points[[match.trainIdx for match in matches]],
            ransacReprojThreshold=1.5,
            maxIters=200,
        )
        if transform is None or inliers.sum() < _MIN_INLIERS:
            continue
        scales = np.linalg.svdvals(transform[:, :2])
        if scales.min() >= 1 / _MAX_SCALE_RATIO and scales.max() <= _MAX_SCALE_RATIO:
            yield transform


def _verify_overlap(first: ImageFeatures, second: ImageFeatures) -> bool:
    """Return whether the two thumbnails, once aligned, share a large and correlated region."""
    size = second.thumbnail.shape[::-1]
    for transform in _align_frames(first, second):
        warped = cv2.warpAffine(first.thumbnail.astype(np.float32) - 128, transform, size)
        in_overlap = cv2.warpAffine(np.ones_like(first.thumbnail), transform, size) > 0
        first_values = warped[in_overlap]
        second_values = second.thumbnail[in_overlap].astype(np.float32) - 128
        norm_product = np.linalg.norm(first_values) * np.linalg.norm(second_values)
        is_correlated = first_values @ second_values > _MIN_CORRELATION * norm_product
        if is_correlated and in_overlap.mean() >= _MIN_OVERLAP_FRACTION:
            return True
    return False
