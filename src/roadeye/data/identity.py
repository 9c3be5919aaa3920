"""Identifying a frame by its pixels, independently of its file name, metadata and encoding."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache

import cv2
import numpy as np

from roadeye.core.files import compute_hash
from roadeye.data.formats.images import Size
from roadeye.data.manifest import Frame

_TEXTURE_SIDE_PX = 64
_FINGERPRINT_BITS = 512
_MIN_SIDE_TO_HALVE_PX = 512
_TEXTURE_CLIP_GREY_LEVELS = 2.0
# A quarter of the bits differ at a texture correlation of 0.7. Distinct PaveSeg frames correlate
# up to 0.34, and their copies at JPEG quality 40 over 0.8.
_MAX_HAMMING_DISTANCE = _FINGERPRINT_BITS // 4
_BLOCK_ROWS = 512


def compute_pixel_hash(grey: np.ndarray) -> str:
    """Return the hash of a decoded (H, W) uint8 frame."""
    return compute_hash(str(grey.shape).encode() + grey.tobytes())


def make_thumbnail(grey: np.ndarray, size: Size) -> np.ndarray:
    """Return an (H, W) uint8 frame resized to `size` (width, height), as float32."""
    # Halving is several times faster than area interpolation by an arbitrary factor.
    while min(grey.shape) >= _MIN_SIDE_TO_HALVE_PX:
        grey = cv2.resize(grey, (grey.shape[1] // 2, grey.shape[0] // 2))
    return cv2.resize(grey.astype(np.float32), size, interpolation=cv2.INTER_AREA)


def _extract_texture(grey: np.ndarray) -> np.ndarray:
    """Return the high-frequency content of an (H, W) image, as (H, W) float32 in [-1, 1].

    Distinct frames from one camera share their markings, bonnet and lighting. The mixed second
    difference cancels gradients and axis-aligned edges, and clipping limits the other edges.
    """
    kernel = np.array([-0.5, 1, -0.5], np.float32)
    difference = cv2.sepFilter2D(grey, cv2.CV_32F, kernel, kernel)
    return np.clip(difference / _TEXTURE_CLIP_GREY_LEVELS, -1, 1)


def compute_fingerprint(grey: np.ndarray) -> str:
    """Return a perceptual hash of an (H, W) frame in hexadecimal, or "" if it has no texture.

    Each bit is the sign of a random projection of the texture (SimHash), so re-encoding, resizing
    or re-exposure flips few bits. Ledgers and bundles store it, so it must not change.
    """
    thumbnail = make_thumbnail(grey, (_TEXTURE_SIDE_PX, _TEXTURE_SIDE_PX))
    # Integer values make the projection exact, whatever the order of summation.
    texture = (_extract_texture(thumbnail) * 127).round().ravel()
    if not texture.any():
        return ""
    return np.packbits(_build_projection() @ texture > 0).tobytes().hex()


@cache
def _build_projection() -> np.ndarray:
    # Unlike NumPy's generators, SHAKE gives the same stream in every release.
    stream = hashlib.shake_128(b"roadeye").digest(_FINGERPRINT_BITS * _TEXTURE_SIDE_PX**2 // 8)
    return _unpack_signs(stream).reshape(_FINGERPRINT_BITS, -1)


def _unpack_signs(content: bytes) -> np.ndarray:
    return np.unpackbits(np.frombuffer(content, np.uint8)).astype(np.float32) * 2 - 1


def _decode_fingerprints(fingerprints: Sequence[str]) -> np.ndarray:
    signs = np.zeros((len(fingerprints), _FINGERPRINT_BITS), np.float32)
    for row, fingerprint in zip(signs, fingerprints, strict=True):
        if len(fingerprint) == _FINGERPRINT_BITS // 4:
            row[:] = _unpack_signs(bytes.fromhex(fingerprint))
    return signs


def match_fingerprints(queries: Sequence[str], references: Sequence[str]) -> Iterator[np.ndarray]:
    """Yield, for each query, the ascending indices of the `references` that show the same image.

    A string that is not a fingerprint, such as "" or a file hash, matches nothing.
    """
    reference_signs = _decode_fingerprints(references)
    min_dot_product = _FINGERPRINT_BITS - 2 * _MAX_HAMMING_DISTANCE
    for start in range(0, len(queries), _BLOCK_ROWS):
        dot_products = (
            _decode_fingerprints(queries[start : start + _BLOCK_ROWS]) @ reference_signs.T
        )
        yield from map(np.flatnonzero, dot_products >= min_dot_product)


@dataclass(frozen=True)
class FrameChanges:
    """A batch's frames, by their relation to a data set. A pair is (incoming, existing)."""

    new: list[Frame] = field(default_factory=list)
    duplicates: list[tuple[Frame, Frame]] = field(default_factory=list)
    """Equal pixels and an equal label."""
    corrections: list[tuple[Frame, Frame]] = field(default_factory=list)
    """Equal pixels and a different label."""


def classify_frames(incoming: Sequence[Frame], existing: Sequence[Frame]) -> FrameChanges:
    """Classify each `incoming` frame by comparing its pixel and label hashes with `existing`."""
    by_pixels = {frame.pixel_hash: frame for frame in existing}
    by_pixels_and_label = {(frame.pixel_hash, frame.label_hash): frame for frame in existing}
    changes = FrameChanges()
    for frame in incoming:
        if match := by_pixels_and_label.get((frame.pixel_hash, frame.label_hash)):
            changes.duplicates.append((frame, match))
        elif match := by_pixels.get(frame.pixel_hash):
            changes.corrections.append((frame, match))
        else:
            changes.new.append(frame)
    return changes
