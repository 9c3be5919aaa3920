"""Two workspaces, one MLflow server, and one study in PostgreSQL."""

import shutil
import time

import optuna
import pytest
from mlflow import MlflowClient
from sqlalchemy import text

from roadeye.core.databases import open_connection
from roadeye.experiments.tuning.space import SearchSpace
from roadeye.experiments.tuning.study import SharedStudy
from roadeye.workspace.config import WorkspaceConfig
from tests.helpers import REPOSITORY, find_free_port, run_command, start_command
from tests.servers import PASSWORD, run_mlflow_server, run_postgres

pytestmark = pytest.mark.slow

TUNE = ("roadeye", "tune", "cracks", "--trials", 8, "--storage")


def test_workspaces_share_a_study_and_no_password_is_stored(workspace, tmp_path):
    other = shutil.copytree(workspace, tmp_path / "other", symlinks=True)
    with (
        run_postgres("runs", "studies") as (runs, studies),
        run_mlflow_server(tmp_path, runs) as server,
    ):
        tracking = {"MLFLOW_TRACKING_URI": f"http://team:{PASSWORD}@{server}"}
        workers = [
            start_command(*TUNE, studies, cwd=directory, **tracking)
            for directory in (workspace, other)
        ]
        outputs = [worker.communicate(timeout=500)[0] for worker in workers]
        assert [worker.returncode for worker in workers] == [0, 0], outputs
        for command in ("evaluate cracks", "report", "compare cracks", "promote cracks", "ui"):
            outputs.append(run_command("roadeye", *command.split(), cwd=workspace, **tracking))
        wrong_url = studies.replace(PASSWORD, f"{PASSWORD}-not")
        outputs.append(run_command(*TUNE, wrong_url, cwd=workspace, ok=False))
        assert "authentication failed" in outputs[-1]

        study = optuna.load_study(study_name=None, storage=studies)
        assert len(study.trials) == len({str(trial.params) for trial in study.trials}) == 8
        assert len({trial.user_attrs["owner"] for trial in study.trials}) == 2
        assert all(trial.state.is_finished() for trial in study.trials)
        client = MlflowClient(f"http://{server}")
        tuning = client.search_runs([client.get_experiment_by_name("cracks-tuning").experiment_id])
        parents = [row.data.tags.get("mlflow.parentRunId") for row in tuning]
        assert (len(parents), len(set(parents)), parents.count(None)) == (9, 2, 1)
        rows = client.search_runs([one.experiment_id for one in client.search_experiments()])
        stored = [rows, client.search_model_versions(), study.trials, study.user_attrs]
        assert PASSWORD not in repr([outputs, stored])
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert any("mlartifacts" in path.parts for path in files)
    assert [path for path in files if PASSWORD.encode() in path.read_bytes()] == []


def test_unreachable_database_is_reported_without_long_retries(workspace):
    url = f"postgresql://team:{PASSWORD}@127.0.0.1:{find_free_port()}/x"
    start_time = time.monotonic()
    outputs = [
        run_command(*TUNE, url, cwd=workspace, ok=False),
        run_command(
            "roadeye", "compare", "cracks", cwd=workspace, ok=False, MLFLOW_TRACKING_URI=url
        ),
    ]
    assert time.monotonic() - start_time < 90  # MLflow's own retries alone take longer.
    assert all("team:***@" in output and PASSWORD not in output for output in outputs)


def test_study_reconnects_after_postgresql_drops_idle_connections():
    space = SearchSpace(REPOSITORY / "tune.yaml", WorkspaceConfig(), "cracks")
    with run_postgres("studies") as (url,):
        shared = SharedStudy(url, "study", space)
        trial = shared.claim_trial(2)
        with open_connection(url) as connection:
            query = (
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
                "WHERE datname = 'studies' AND pid <> pg_backend_pid()"
            )
            assert any(connection.execute(text(query)).scalars())
        shared.study.tell(trial, 0.5)
        assert shared.claim_trial(2).number == 1
