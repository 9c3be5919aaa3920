"""`roadeye promote`: let the workspace's model replace the champion only if a test supports it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from itertools import compress
from typing import Literal

from roadeye.core.console import format_value, print_message
from roadeye.core.errors import RoadeyeError
from roadeye.core.metrics import Counts, sum_counts
from roadeye.data.groups import find_overlapping_frames
from roadeye.data.leakage import find_seen_splits
from roadeye.data.manifest import Frame, read_manifest
from roadeye.data.shards import Shard
from roadeye.data.splits import get_group_ids
from roadeye.experiments.bootstrap import (
    CONFIDENCE,
    MIN_GROUP_COUNT,
    compute_score_interval,
    count_scored_frames,
)
from roadeye.inference.bundle import read_seen_frames
from roadeye.inference.model import Model, load_model
from roadeye.stages.held_out import HeldOutSplit
from roadeye.tasks.base import Task
from roadeye.tracking.registry import ALIAS, download_bundle, get_champion_version, register_model
from roadeye.tracking.store import Store
from roadeye.workspace.layout import Workspace, require_stage_output

MIN_FRAME_COUNT = 5
Verdict = Literal["better", "no worse", "worse", "inconclusive"]


@dataclass(frozen=True)
class ComparisonResult:
    """The verdict on the candidate, and the figures behind it as a sentence."""

    verdict: Verdict
    reason: str


def promote_model(workspace: Workspace, task: Task, margin: float, *, force: bool = False) -> None:
    """Register `models/<task>` as the champion, or raise `RoadeyeError` if it may be worse.

    `margin` is the loss in score that is tolerated, and `force` ignores the verdict.
    """
    candidate = load_model(workspace.get_bundle_directory(task.name), streaming=True)
    candidate.bundle.check_files(candidate.directory, candidate.bundle.files)
    store = Store(workspace)
    tags = {"verdict": "first", "reason": "There was no champion."}
    if version := get_champion_version(store, task.name):
        champion = load_model(download_bundle(store, version), streaming=True)
        if champion.bundle.identity == candidate.bundle.identity:
            return print_message(f"This model is already the champion, version {version.version}.")
        comparison = _compare_on_unseen_frames(workspace, candidate, champion, margin)
        print_message(f"{comparison.reason}\nVerdict: {comparison.verdict}.")
        if comparison.verdict not in ("better", "no worse") and not force:
            raise RoadeyeError(
                f"Not promoted; version {version.version} stays the champion. Label more frames "
                "to narrow the interval, improve the model, or override this with --force."
            )
        tags = asdict(comparison)
    version_number = register_model(store, candidate, tags | {"forced": str(force).lower()})
    print_message(f"models:/{task.name}@{ALIAS} is now version {version_number}.")


def _compare_on_unseen_frames(
    workspace: Workspace, candidate: Model, champion: Model, margin: float
) -> ComparisonResult:
    task = candidate.task
    prepared_directory = workspace.get_prepared_directory(task.name)
    shard = Shard(require_stage_output(prepared_directory / "test"))
    seen_frames = read_seen_frames(candidate.directory, candidate.bundle)
    seen_frames |= read_seen_frames(champion.directory, champion.bundle)
    manifest = read_manifest(prepared_directory / "manifest.json")
    indices = find_unseen_indices(shard.frames, manifest, seen_frames)
    split = HeldOutSplit(workspace.get_raw_directory(task.name), shard)
    return compare_counts(
        task,
        split.count_errors(candidate, indices),
        split.count_errors(champion, indices),
        get_group_ids([shard.frames[index] for index in indices]),
        margin,
    )


def find_unseen_indices(
    test_frames: list[Frame], manifest: list[Frame], seen_frames: Mapping[str, str]
) -> list[int]:
    """Return the indices of the `test_frames` that are independent of the record `seen_frames`.

    A frame is dependent if a frame of its group was seen, or duplicates or overlaps a seen frame.
    """
    seen = list(compress(manifest, find_seen_splits(manifest, seen_frames)))
    seen_scenes = {frame.scene or frame.original for frame in seen}
    overlaps_seen = find_overlapping_frames(test_frames, seen)
    seen_groups = {
        frame.group
        for frame, overlaps in zip(test_frames, overlaps_seen, strict=True)
        if overlaps or (frame.scene or frame.original) in seen_scenes
    }
    return [index for index, frame in enumerate(test_frames) if frame.group not in seen_groups]


def compare_counts(
    task: Task,
    candidate_counts: list[Counts],
    champion_counts: list[Counts],
    group_ids: list[int],
    margin: float,
) -> ComparisonResult:
    """Compare two models by a paired bootstrap over groups. The lists have one item per frame.

    The candidate is "no worse" if the interval excludes a loss in score of more than `margin`.
    """
    models = [candidate_counts, champion_counts]
    scored_frame_counts = count_scored_frames(task, models, group_ids)
    interval = compute_score_interval(task, candidate_counts, group_ids, champion_counts)
    if interval is None or scored_frame_counts.total() < MIN_FRAME_COUNT:
        return ComparisonResult(
            "inconclusive",
            f"Only {scored_frame_counts.total()} test frames are new to both models and have "
            f"positives, in {len(scored_frame_counts)} groups; a verdict needs {MIN_FRAME_COUNT} "
            f"frames in {MIN_GROUP_COUNT} groups.",
        )
    low, high = interval
    candidate_score, champion_score = (
        format_value(task.compute_metrics(sum_counts(counts))["score"]) for counts in models
    )
    reason = (
        f"On {len(group_ids)} test frames that neither learned from, in {len(set(group_ids))} "
        f"groups, this model scores {candidate_score} and the champion {champion_score}. The "
        f"difference is {low:+.4f} to {high:+.4f} ({CONFIDENCE:.0%} interval), and the margin is "
        f"{margin:g}."
    )
    if low > 0:
        return ComparisonResult("better", reason)
    if low >= -margin:
        return ComparisonResult("no worse", reason)
    return ComparisonResult("worse" if high < 0 else "inconclusive", reason)
