import json
import shutil
import sqlite3
import sys
import threading
import time
from contextlib import closing, contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from mlflow import MlflowClient

from roadeye.core.databases import make_sqlite_uri, redact_passwords
from roadeye.tracking.processes import get_process_identity
from roadeye.tracking.runs import Run, start_run
from roadeye.tracking.store import Store, TrackingError
from tests.helpers import list_runs, start_command

LOGGING_SCRIPT = """
from roadeye.tracking.runs import start_run
from roadeye.tracking.store import Store
with start_run(Store(None), "cracks", {}) as run:
    run.log_values(metrics={"undefined": None, "f1": 0.5})
"""
EXPERIMENT_RESPONSE = json.dumps({"experiment": {"experiment_id": "7", "name": "cracks"}})


@contextmanager
def connect_to_scripted_server(monkeypatch, get_response):
    """Yield a `Store` whose server answers with `get_response(method) -> (status, body)`."""

    class Handler(BaseHTTPRequestHandler):
        def send_scripted_response(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, body = get_response(self.command)
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())

        do_GET = do_PUT = send_scripted_response

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.server_port}")
        try:
            yield Store(None)
        finally:
            server.shutdown()


@pytest.mark.slow
def test_four_processes_create_the_database_concurrently(tmp_path):
    (tmp_path / "params.yaml").touch()
    processes = [
        start_command(sys.executable, "-c", LOGGING_SCRIPT, cwd=tmp_path) for _ in range(4)
    ]
    assert [process.communicate()[0] for process in processes] == [""] * 4
    assert [run.data.metrics for run in list_runs(tmp_path, "cracks")] == [{"f1": 0.5}] * 4


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("at postgresql://me:p@ss@db/x failed", "at postgresql://me:***@db/x failed"),
        ("postgresql://db/x?password=abc&a=1", "postgresql://db/x?password=***&a=1"),
        ("http://127.0.0.1:5000/x", "http://127.0.0.1:5000/x"),
    ],
)
def test_passwords_are_redacted(text, expected):
    assert redact_passwords(text) == expected


@pytest.mark.parametrize(
    "uri", ["", "sqlite:///mlflow.db", "sqlite:///./team.db", "absolute", "runs", "file:./runs"]
)
def test_temporary_experiment_copy_receives_no_run_or_artifact(home, monkeypatch, uri):
    shutil.copy(home / "mlflow.db", home / "team.db")
    copy = home / ".dvc/tmp/exps/standalone/tmp1"
    copy.mkdir(parents=True)
    (copy / "params.yaml").write_text("content")
    monkeypatch.chdir(copy)
    monkeypatch.setenv("DVC_ROOT", str(home))
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    uri = make_sqlite_uri(home / "team.db") if uri == "absolute" else uri
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    with start_run(Store(None), "cracks", {}) as run:
        run.log_files(copy / "params.yaml")
    assert list(copy.iterdir()) == [copy / "params.yaml"]

    monkeypatch.chdir(home)
    shutil.rmtree(copy)
    client = Store(None).client
    assert client.get_run(run.id).info.status == "FINISHED"
    assert [file.path for file in client.list_artifacts(run.id)] == ["params.yaml"]


def test_abandoned_runs_on_every_result_page_are_terminated(home):
    store = Store(None)
    host, pid, start_time = json.loads(get_process_identity())
    tags = {"roadeye.process": json.dumps([host, pid, start_time - 100])}
    for _ in range(5):
        store.client.create_run(store.get_experiment_id("cracks"), tags=tags)
    store.client.search_runs = partial(store.client.search_runs, max_results=2)
    with start_run(store, "cracks", {}):
        pass
    assert [run.info.status for run in list_runs(home, "cracks")] == ["KILLED"] * 5 + ["FINISHED"]


def test_request_is_retried_with_backoff_during_an_outage(monkeypatch):
    outage_end = []

    def get_response(_method):
        outage_end.append(time.monotonic() + 1.5)
        return (503, "") if time.monotonic() < outage_end[0] else (200, EXPERIMENT_RESPONSE)

    with connect_to_scripted_server(monkeypatch, get_response) as store:
        assert store.get_experiment_id("cracks") == "7"
    assert len(outage_end) <= 3


def test_upload_may_take_longer_than_the_request_timeout(monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
    methods = []

    def get_response(method):
        methods.append(method)
        time.sleep(1.5 if method == "PUT" else 0)
        info = {"run_id": "a1", "artifact_uri": "mlflow-artifacts:/7/a1/artifacts"}
        return 200, json.dumps({"run": {"info": info}})

    (tmp_path / "weights").write_bytes(bytes(1000))
    with connect_to_scripted_server(monkeypatch, get_response) as store:
        Run(store, "a1").log_files(tmp_path / "weights")
    assert methods.count("PUT") == 1


@pytest.mark.parametrize(
    ("status", "body", "remedy"),
    [
        (403, "Invalid Host header - possible DNS rebinding attack detected", "--allowed-hosts"),
        (401, "You are not authenticated.", "MLFLOW_TRACKING_PASSWORD"),
        (404, "<html>Not found</html>", "Check MLFLOW_TRACKING_URI"),
        (503, "", "try again later"),
    ],
)
def test_server_error_gets_the_remedy_for_its_cause(monkeypatch, status, body, remedy):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with (
        connect_to_scripted_server(monkeypatch, lambda _: (status, body)) as store,
        pytest.raises(TrackingError, match=remedy),
        store.translate_errors(),
    ):
        store.get_experiment_id("cracks")


def test_corrupt_database_error_recommends_a_backup(home):
    (home / "mlflow.db").write_bytes(b"not a database" * 100)
    with pytest.raises(TrackingError, match="Restore the database from a backup"):
        Store(None)


def test_outdated_schema_error_recommends_the_upgrade_command(home):
    with closing(sqlite3.connect(home / "mlflow.db")) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '451aebb31d03'")
    with pytest.raises(TrackingError, match="roadeye upgrade"):
        Store(None)


def test_rejected_request_is_not_attributed_to_the_disk(home):
    with (
        pytest.raises(TrackingError, match=r"f1@0\.5") as error,
        start_run(Store(None), "cracks", {}) as run,
    ):
        run.log_values(metrics={"f1@0.5": 1})
    assert "disk" not in str(error.value).removeprefix(f"MLflow at {run.store.uri}")
    assert MlflowClient(run.store.uri).get_run(run.id).info.status == "FAILED"
