"""`roadeye compare`: evaluated runs, ranked only against runs scored on the same frames."""

import json
import tempfile
from collections import defaultdict
from pathlib import Path
from urllib.parse import quote

from mlflow.entities import Run

from roadeye.core.console import print_message, print_table
from roadeye.core.errors import RoadeyeError
from roadeye.core.files import read_json
from roadeye.experiments.bootstrap import CONFIDENCE, compute_score_interval
from roadeye.tasks.base import Task
from roadeye.tracking.provenance import UNCOMMITTED_TAG
from roadeye.tracking.runs import STAGE_TAG
from roadeye.tracking.store import Store
from roadeye.tracking.ui import get_ui_url

_COUNTS_FILE = "frame_counts.json"


def compare_runs(store: Store, task: Task, *, with_test: bool = False, max_runs: int = 10) -> None:
    """Print a table of the best `max_runs` evaluated runs for each set of held-out frames."""
    splits = ["val", "test"] if with_test else ["val"]
    with store.translate_errors():
        experiment_id = store.get_experiment_id(task.name)
        runs_by_data = defaultdict(list)
        for run in store.search_runs(experiment_id, f"tags.`{STAGE_TAG}` = 'evaluated'"):
            runs_by_data[tuple(run.data.tags[f"{split}_hash"][:8] for split in splits)].append(run)
        if not runs_by_data:
            raise RoadeyeError(f"There is no evaluated {task.name} run yet. Run `dvc repro`.")
        if (set_count := len(runs_by_data)) > 1:
            print_message(
                f"These runs were scored on {set_count} different sets of frames, newest first."
            )
        for hashes, runs in runs_by_data.items():
            runs.sort(key=lambda run: -run.data.metrics.get("val.score", -1))
            synthetic = " (synthetic)" if runs[0].data.tags.get("synthetic") == "true" else ""
            title = f"{task.title}{synthetic}, data {'/'.join(hashes)}: {len(runs)} runs"
            _print_runs(store, task, runs[:max_runs], splits, title)
            url = _make_comparison_url(store, runs[:max_runs])
            print_message(f"In MLflow (start it with `roadeye ui`): {url}\n")


def _print_runs(store: Store, task: Task, runs: list[Run], splits: list[str], title: str) -> None:
    keys = sorted({key for run in runs for key in run.data.params})
    differing_keys = [key for key in keys if len({run.data.params.get(key) for run in runs}) > 1]
    has_uncommitted = any(UNCOMMITTED_TAG in run.data.tags for run in runs)
    header = ["run"]
    for split in splits:
        header += [f"{split} score", f"{CONFIDENCE:.0%} interval"]
    header += ["MB", "ms", *differing_keys, *(["uncommitted"] if has_uncommitted else [])]
    rows = []
    for run in runs:
        row = [run.info.run_name, *_compute_score_cells(store, task, run, splits)]
        row += [run.data.metrics["size_mb"], run.data.metrics["latency_ms"]]
        row += [run.data.params.get(key, "") for key in differing_keys]
        if has_uncommitted:
            row.append(run.data.tags.get(UNCOMMITTED_TAG, ""))
        rows.append(row)
    print_table(title, header, rows)


def _compute_score_cells(store: Store, task: Task, run: Run, splits: list[str]) -> list[object]:
    """Return the score and the bootstrap interval of each split."""
    with tempfile.TemporaryDirectory() as directory:
        path = store.client.download_artifacts(run.info.run_id, _COUNTS_FILE, directory)
        counts = read_json(Path(path))
    cells: list[object] = []
    for split in splits:
        group_ids = counts.get("groups", {}).get(split)  # Runs from version 0.1 have none.
        interval = compute_score_interval(task, counts[split], group_ids)
        cells.append(run.data.metrics.get(f"{split}.score"))
        cells.append(interval and "{:.3f} to {:.3f}".format(*interval))
    return cells


def _make_comparison_url(store: Store, runs: list[Run]) -> str:
    run_ids = json.dumps([run.info.run_id for run in runs], separators=(",", ":"))
    experiment_ids = json.dumps([runs[0].info.experiment_id])
    query = f"runs={quote(run_ids)}&experiments={quote(experiment_ids)}"
    return f"{get_ui_url(store)}/#/compare-runs?{query}&workflowType=machine_learning"
