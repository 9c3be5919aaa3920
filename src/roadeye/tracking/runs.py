"""MLflow runs: one for each model, with a status that reflects how its process ended."""

import json
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from mlflow.entities import Metric, Param, RunTag
from mlflow.entities import Run as StoredRun
from mlflow.exceptions import MlflowException

from roadeye import __version__
from roadeye.core.console import print_warning
from roadeye.core.params import flatten_mapping
from roadeye.tracking.processes import get_process_identity, is_process_dead
from roadeye.tracking.provenance import DVC_EXPERIMENT_TAG, get_provenance_tags
from roadeye.tracking.store import Store, TrackingError
from roadeye.workspace.layout import Workspace

STAGE_TAG = "roadeye.stage"
VERSION_TAG = "roadeye.version"
_OWNER_TAG = "roadeye.process"


class Run:
    """Logs to the run `run_id` in `store`."""

    def __init__(self, store: Store, run_id: str) -> None:
        self.store, self.id = store, run_id
        self.has_all_epochs = True
        """False after `try_log_epoch` has failed."""
        self.final_status = "FINISHED"
        """The status that `start_run` sets if its block raises no exception."""

    def log_values(
        self,
        params: Mapping[str, Any] | None = None,
        metrics: Mapping[str, Any] | None = None,
        tags: Mapping[str, Any] | None = None,
    ) -> None:
        """Log one batch. Nested keys are joined with dots, and None metrics are omitted."""
        flat_params = flatten_mapping(params or {})
        with self.store.translate_errors():
            self.store.client.log_batch(
                self.id,
                _make_metrics(flatten_mapping(metrics or {}), step=0),
                [Param(key, _serialise_value(value)) for key, value in flat_params.items()],
                [RunTag(key, _serialise_value(value)) for key, value in (tags or {}).items()],
            )

    def log_epochs(self, history: Iterable[Mapping[str, float]]) -> None:
        """Log each row's values as "curve/<key>", with its "epoch" as the step."""
        metrics = []
        for row in history:
            values = {f"curve/{key}": value for key, value in row.items() if key != "epoch"}
            metrics += _make_metrics(values, step=int(row["epoch"]))
        with self.store.translate_errors():
            self.store.client.log_batch(self.id, metrics)

    def try_log_epoch(self, row: Mapping[str, float]) -> None:
        """Log one epoch. After a failure, warn once and skip the rest, so training continues."""
        try:
            if self.has_all_epochs:
                self.log_epochs([row])
        except TrackingError as error:
            self.has_all_epochs = False
            print_warning(f"{error}\nTraining goes on; the evaluate stage will log its history.")

    def log_files(self, path: Path) -> None:
        """Upload a file, or the contents of a directory, as artifacts."""
        client = self.store.client
        upload = client.log_artifacts if path.is_dir() else client.log_artifact
        with self.store.allow_slow_transfer():
            upload(self.id, str(path))


@contextmanager
def start_run(
    store: Store,
    experiment: str,
    tags: Mapping[str, str],
    name: str | None = None,
    resumable_ids: Iterable[str] = (),
) -> Iterator[Run]:
    """Yield a run that ends with the block: FAILED on an exception, and KILLED on Ctrl-C.

    The first of `resumable_ids` that exists in `store` is reopened instead of creating a run.
    """
    all_tags = {**tags, VERSION_TAG: __version__, _OWNER_TAG: get_process_identity()}
    with store.translate_errors():
        experiment_id = store.get_experiment_id(experiment)
        _terminate_abandoned_runs(store, experiment_id)
        existing_ids = (run_id for run_id in resumable_ids if _find_run(store, run_id))
        if existing_id := next(existing_ids, None):
            run = Run(store, existing_id)
            run.log_values(tags=all_tags)
            store.client.update_run(existing_id, "RUNNING")
        else:
            created = store.client.create_run(experiment_id, None, all_tags, name)
            run = Run(store, created.info.run_id)
    status = "FAILED"
    try:
        yield run
        status = run.final_status
    except KeyboardInterrupt:
        status = "KILLED"
        raise
    finally:
        # If this fails, the next `start_run` terminates the run.
        with suppress(TrackingError), store.translate_errors():
            store.client.set_terminated(run.id, status)


@contextmanager
def open_evaluation_run(
    store: Store,
    task_name: str,
    run_id: str | None,
    history: Iterable[Mapping[str, float]],
    root: Path,
) -> Iterator[Run]:
    """Yield the training run `run_id`, or a new run with its `history` if it cannot be reused.

    A run is reused only if it finished and has no evaluation yet. `root` is the workspace's root.
    """
    stored = _find_run(store, run_id) if run_id else None
    is_finished = stored is not None and stored.info.status == "FINISHED"
    if stored and is_finished and stored.data.tags.get(STAGE_TAG) == "training":
        yield Run(store, stored.info.run_id)
        return
    tags = get_provenance_tags(Workspace(root), task_name)
    with start_run(store, task_name, tags, tags.get(DVC_EXPERIMENT_TAG)) as run:
        run.log_epochs(history)
        yield run


def _find_run(store: Store, run_id: str) -> StoredRun | None:
    with store.translate_errors():
        try:
            run = store.client.get_run(run_id)
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return None
            raise
    return run if run.info.lifecycle_stage == "active" else None


def _terminate_abandoned_runs(store: Store, experiment_id: str) -> None:
    """Mark the runs of dead processes as KILLED. SIGKILL leaves them RUNNING."""
    for run in store.search_runs(experiment_id, "attributes.status = 'RUNNING'"):
        owner = run.data.tags.get(_OWNER_TAG)
        if owner and is_process_dead(owner):
            store.client.set_terminated(run.info.run_id, "KILLED")


def _make_metrics(values: Mapping[str, Any], step: int) -> list[Metric]:
    timestamp_ms = int(time.time() * 1000)
    return [
        Metric(key, float(value), timestamp_ms, step)
        for key, value in values.items()
        if value is not None
    ]


def _serialise_value(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
