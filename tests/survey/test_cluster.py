import os
import signal
import time
from contextlib import ExitStack

import cv2
import numpy as np
import pytest
from distributed import Client

import roadeye
from roadeye.data.formats.frames import FrameSource
from roadeye.survey.geometry.cameras import make_camera
from roadeye.survey.params import Mounting
from roadeye.survey.prediction.cluster import CHUNK_FRAME_COUNT, open_cluster_runner
from roadeye.survey.prediction.frames import FramePredictor
from roadeye.survey.prediction.scheduling import Job
from tests.helpers import find_free_port, make_texture, run_command, save_image, start_command
from tests.servers import run_server
from tests.survey.scenes import read_rows

pytestmark = pytest.mark.slow

FRAME_COUNT = 40 * CHUNK_FRAME_COUNT
LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


@pytest.fixture
def cluster():
    """Yield the scheduler's address, the processes of its two workers, and a client."""
    port = find_free_port()
    address = f"tcp://127.0.0.1:{port}"
    with ExitStack() as stack:
        stack.enter_context(run_server("dask", "scheduler", *LOOPBACK, "--port", port, port=port))
        command = ("dask", "worker", address, *LOOPBACK, "--nthreads", 2, "--no-nanny")
        workers = [stack.enter_context(run_server(*command, cwd="/")) for _ in range(2)]
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=90)
            yield address, workers, client


def draw_longitudinal_crack(index):
    pixels = make_texture(index, (320, 256))
    pixels[:, 150:160] //= 4
    return pixels


def build_survey_command(built_cracks, source):
    scale = ("--mm-per-px", 10, "--frame-length", 2, "--ahead", "bottom")
    return ("roadeye", "survey", built_cracks / "models/cracks", source, *scale, "--out")


def read_outputs(directory):
    return {
        path.name: path.read_bytes() for path in directory.glob("[!.]*") if path.suffix != ".db"
    }


def test_cluster_matches_the_local_result_even_if_a_worker_is_killed(
    built_cracks, tmp_path, cluster
):
    def get_inference_thread_counts():
        from roadeye.survey.prediction.cluster import _predictor_cache

        return [predictor.cracks.thread_count for predictor in _predictor_cache.values()]

    address, workers, client = cluster
    for index in range(FRAME_COUNT):
        save_image(tmp_path / f"in/{index}.jpg", draw_longitudinal_crack(index))
    (tmp_path / "in/70.jpg").write_bytes(b"")
    command = build_survey_command(built_cracks, "in")
    run_command(*command, "local", cwd=tmp_path, ok=False)
    assert (
        max(row["frames"] for row in read_rows(tmp_path / "local/cracks.csv"))
        > 2 * CHUNK_FRAME_COUNT
    )

    assert "70.jpg" in run_command(*command, "two", "--scheduler", address, cwd=tmp_path, ok=False)
    assert read_outputs(tmp_path / "two") == read_outputs(tmp_path / "local")
    task_counts = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert min(task_counts.values()) > 3
    # The workers have OMP_NUM_THREADS=1, as under Dask's nanny.
    assert list(client.run(get_inference_thread_counts).values()) == [[2], [2]]

    process = start_command(*command, "killed", "--scheduler", address, cwd=tmp_path)
    while not all(any("run_chunk" in key for key in keys) for keys in client.processing().values()):
        assert process.poll() is None
        time.sleep(0.02)
    os.killpg(workers[0].pid, signal.SIGKILL)
    assert process.poll() is None
    assert "70.jpg" in process.communicate(timeout=300)[0]
    assert read_outputs(tmp_path / "killed") == read_outputs(tmp_path / "local")

    video = cv2.VideoWriter(tmp_path / "a.avi", cv2.VideoWriter.fourcc(*"MJPG"), 10, (320, 256))
    for index in range(10):
        video.write(np.dstack([draw_longitudinal_crack(index)] * 3))
    video.release()
    run_command(*build_survey_command(built_cracks, "a.avi"), "video", cwd=tmp_path)
    run_command(
        *build_survey_command(built_cracks, "a.avi"), "sent", "--scheduler", address, cwd=tmp_path
    )
    assert read_outputs(tmp_path / "sent") == read_outputs(tmp_path / "video")


def test_unreachable_scheduler_and_missing_extra_are_reported(built_cracks, tmp_path):
    save_image(tmp_path / "in/0.jpg", draw_longitudinal_crack(0))
    command = (
        *build_survey_command(built_cracks, "in"),
        "out",
        "--scheduler",
        f"tcp://127.0.0.1:{find_free_port()}",
    )
    assert "The Dask cluster at" in run_command(*command, cwd=tmp_path, ok=False)
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['distributed'] = None")
    assert '".[cluster]"' in run_command(*command, cwd=tmp_path, ok=False, PYTHONPATH=str(tmp_path))


def test_survey_fails_after_a_timeout_if_every_worker_dies(
    built_cracks, tmp_path, cluster, monkeypatch
):
    address, workers, _ = cluster
    monkeypatch.setattr("roadeye.survey.prediction.cluster.WORKER_TIMEOUT_S", 1)
    model = roadeye.load(built_cracks / "models/cracks")
    camera = make_camera(Mounting(mm_per_px=10, ahead="top"), (320, 256), model)
    predictor = FramePredictor(camera, model, None)
    (frame,) = FrameSource(save_image(tmp_path / "0.png", draw_longitudinal_crack(0)))
    with open_cluster_runner(address, predictor, is_video=False) as run_jobs:
        for worker in workers:
            os.killpg(worker.pid, signal.SIGKILL)
        with pytest.raises(roadeye.RoadeyeError, match=r"Dask cluster.*0/1 workers"):
            list(run_jobs([Job(frame.name, 200, frame)]))
