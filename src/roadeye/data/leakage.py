"""Which frames a model has learned from, so that it is never scored on them.

A model's record maps each frame's file hash, pixel hash and fingerprint to its split. The records
of release 0.1.0 have file hashes only.
"""

from collections.abc import Iterable, Mapping, Sequence

from roadeye.core.errors import RoadeyeError, format_bullet_list
from roadeye.data.identity import match_fingerprints
from roadeye.data.manifest import SPLITS, Frame


def merge_seen_frames(frames: Iterable[Frame], inherited: Mapping[str, str]) -> dict[str, str]:
    """Return the record of a model trained on `frames`, added to its starting model's record."""
    return dict(inherited) | {
        key: frame.split
        for frame in frames
        for key in (frame.image_hash, frame.pixel_hash, frame.fingerprint)
        if key
    }


def find_seen_splits(frames: Sequence[Frame], seen_frames: Mapping[str, str]) -> list[set[str]]:
    """Return, for each frame, the splits in which the record `seen_frames` has it."""
    keys = list(seen_frames)
    all_matches = match_fingerprints([frame.fingerprint for frame in frames], keys)
    results = []
    for frame, matches in zip(frames, all_matches, strict=True):
        hashes = {frame.image_hash, frame.first_image_hash, frame.pixel_hash}
        matched_keys = [*(key for key in hashes if key in seen_frames), *(keys[i] for i in matches)]
        results.append({seen_frames[key] for key in matched_keys})
    return results


def check_split_leakage(
    frames: Sequence[Frame], split: str, seen_frames: Mapping[str, str]
) -> None:
    """Raise `RoadeyeError` if the record has a frame of `split` in an earlier split.

    A validation frame may have been a validation frame before; a test frame must be unseen.
    """
    disallowed_splits = set(SPLITS[: SPLITS.index(split)])
    leaked_images = [
        frame.image
        for frame, seen_splits in zip(frames, find_seen_splits(frames, seen_frames), strict=True)
        if seen_splits & disallowed_splits
    ]
    if leaked_images:
        raise RoadeyeError(
            f"The model in train.start_from has learned from these {split} frames, so scores on "
            f"them would be too high:\n{format_bullet_list(leaked_images)}\nRestore its splits "
            "(data/splits), or set train.start_from to null, as cross-validation also requires."
        )
