"""Predicting frames on a Dask cluster. The client still joins the cracks, in frame order."""

import logging
import tempfile
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import cv2

from roadeye.core.errors import FileError, RoadeyeError, make_missing_extra_error
from roadeye.core.files import compute_hash
from roadeye.core.fingerprints import hash_code
from roadeye.inference.bundle import METADATA_FILE
from roadeye.inference.model import Model, load_model
from roadeye.survey.geometry.cameras import Camera
from roadeye.survey.prediction.frames import FramePrediction, FramePredictor
from roadeye.survey.prediction.scheduling import Job, JobRunner, Outcome, run_job

try:
    import dask.config
    from distributed import Client, Future, KilledWorker, get_worker
except ImportError:
    raise make_missing_extra_error("--scheduler", "cluster") from None

CHUNK_FRAME_COUNT = 16
WORKER_TIMEOUT_S = 60
"""How long the cluster may be without a worker, at the start or later."""
_CONNECT_TIMEOUT_S = 10
_POLL_INTERVAL_S = 2
_CLUSTER_ERRORS = (OSError, ImportError, RuntimeError, ValueError, CancelledError, KilledWorker)
_DASK_SETTINGS = {"distributed.admin.large-graph-warning-threshold": "1GB"}

_predictor_cache: dict[str, FramePredictor] = {}
"""In a worker: the current survey's predictor, by the key of its payload."""
_predictor_lock = threading.Lock()


@dataclass(frozen=True)
class _WorkerPayload:
    """What a worker needs besides the frames. Each bundle is its files' contents, by name."""

    key: str
    camera: Camera
    crack_bundle: dict[str, bytes]
    lane_bundle: dict[str, bytes] | None
    device: str
    code_hash: str


@contextmanager
def open_cluster_runner(
    address: str, predictor: FramePredictor, *, is_video: bool
) -> Iterator[JobRunner]:
    """Yield a runner that sends jobs to the Dask scheduler at `address`.

    Workers read image files themselves. Video frames are decoded here and sent one per task.
    """
    chunk_size = 1 if is_video else CHUNK_FRAME_COUNT
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    with _translate_cluster_errors(address):
        client = Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)

    def run_jobs(jobs: Iterable[Job]) -> Iterator[tuple[Job, Outcome]]:
        remaining_jobs = iter(jobs)
        pending: deque[tuple[list[Job], Future | None]] = deque()
        while (chunk := list(islice(remaining_jobs, chunk_size))) or pending:
            with _translate_cluster_errors(address):
                if chunk:
                    pending.append((chunk, _submit_chunk(client, payload, chunk)))
                    if len(pending) <= 2 * sum(client.nthreads().values()):
                        continue
                chunk, future = pending.popleft()
                replies = iter(_wait_for_result(client, future) if future else [])
            for job in chunk:
                reply = next(replies) if job.is_new else run_job(predictor, job)
                yield job, FramePrediction.decode(reply) if isinstance(reply, bytes) else reply

    with client:
        with _translate_cluster_errors(address):
            client.wait_for_workers(1, timeout=WORKER_TIMEOUT_S)
            # A task's result, unlike scattered data, is recomputed if its worker dies.
            payload = client.submit(_return_payload, _build_payload(predictor), pure=False)
        yield run_jobs


@contextmanager
def _translate_cluster_errors(address: str) -> Iterator[None]:
    try:
        with dask.config.set(_DASK_SETTINGS):
            yield
    except _CLUSTER_ERRORS as error:
        cause = f"{type(error).__name__}: {error}".partition("\n")[0]
        raise RoadeyeError(
            f"The Dask cluster at {address} failed ({cause}). Check that its scheduler and workers "
            "are running with this roadeye installed, then run this again."
        ) from None


def _build_payload(predictor: FramePredictor) -> _WorkerPayload:
    crack_bundle = _read_bundle_files(predictor.cracks)
    lane_bundle = _read_bundle_files(predictor.lanes) if predictor.lanes else None
    bundle_hashes = [
        compute_hash(files[METADATA_FILE]) for files in (crack_bundle, lane_bundle) if files
    ]
    camera, device, code_hash = predictor.camera, predictor.cracks.device, _hash_worker_code()
    key = compute_hash([bundle_hashes, camera.identity, device, code_hash])
    return _WorkerPayload(key, camera, crack_bundle, lane_bundle, device, code_hash)


def _hash_worker_code() -> str:
    return hash_code(_run_chunk)


def _read_bundle_files(model: Model) -> dict[str, bytes]:
    return {name: (model.directory / name).read_bytes() for name in (METADATA_FILE, *model.files)}


def _submit_chunk(client: Client, payload: Future, chunk: list[Job]) -> Future | None:
    new_jobs = tuple(job for job in chunk if job.is_new)
    return client.submit(_run_chunk, payload, new_jobs, pure=False) if new_jobs else None


def _wait_for_result(client: Client, future: Future) -> list[bytes | FileError]:
    """Raise `TimeoutError` after `WORKER_TIMEOUT_S` without a worker; Dask would wait for ever."""
    while True:
        with suppress(TimeoutError):
            future.exception(timeout=_POLL_INTERVAL_S)
        if future.done():
            return future.result()
        client.wait_for_workers(1, timeout=WORKER_TIMEOUT_S)


def _return_payload(payload: _WorkerPayload) -> _WorkerPayload:
    return payload


def _run_chunk(payload: _WorkerPayload, jobs: Iterable[Job]) -> list[bytes | FileError]:
    predictor, replies = _get_predictor(payload), list[bytes | FileError]()
    for job in jobs:
        # The client saw this file, so the fault is the cluster's, and the road is not unread.
        if job.stamp and job.frame and job.frame.path and not job.frame.path.exists():
            raise RoadeyeError(
                f"A worker cannot access {job.frame.path}. Mount the frames at the same path on "
                "every worker."
            )
        outcome = run_job(predictor, job)
        replies.append(outcome.encode() if isinstance(outcome, FramePrediction) else outcome)
    return replies


def _get_predictor(payload: _WorkerPayload) -> FramePredictor:
    with _predictor_lock:
        if payload.key not in _predictor_cache:
            if payload.code_hash != _hash_worker_code():
                raise RoadeyeError("A worker has another version of roadeye. Install this one.")
            cv2.setNumThreads(1)
            _predictor_cache.clear()
            cracks = _load_worker_model(payload.crack_bundle, payload.device)
            lanes = payload.lane_bundle and _load_worker_model(payload.lane_bundle, payload.device)
            _predictor_cache[payload.key] = FramePredictor(payload.camera, cracks, lanes or None)
        return _predictor_cache[payload.key]


def _load_worker_model(files: dict[str, bytes], device: str) -> Model:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        for name, content in files.items():
            Path(directory, name).write_bytes(content)
        # Dask's nanny sets OMP_NUM_THREADS=1, so the default would be a single stream.
        return load_model(Path(directory), device, thread_count=get_worker().state.nthreads)
