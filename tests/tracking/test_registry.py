import importlib.metadata
import shutil
import sys
from contextlib import nullcontext

import mlflow.pyfunc
import numpy as np
import pytest
from click.testing import CliRunner
from mlflow import MlflowClient
from mlflow.cli import gc
from packaging.utils import canonicalize_name

import roadeye
from roadeye.core.databases import make_sqlite_uri
from roadeye.core.errors import RoadeyeError
from roadeye.inference.bundle import read_bundle
from roadeye.tracking.registry import (
    PREDICTION_REQUIREMENTS,
    fetch_bundle,
    get_champion_version,
    register_model,
)
from roadeye.tracking.runs import start_run
from roadeye.tracking.store import Store
from tests.helpers import make_crack_frame, run_command, save_image
from tests.servers import run_mlflow_server

CHAMPION = "models:/cracks@champion"
IMPORT_TRACING_SCRIPT = """
import builtins, sys
original_import, imported = builtins.__import__, set()
def trace_import(name, globals=None, *arguments, **options):
    if (globals or {}).get("__name__", "").startswith("roadeye"):
        imported.add(name.partition(".")[0])
    return original_import(name, globals, *arguments, **options)
builtins.__import__ = trace_import
import roadeye.tasks.lanes.task
from roadeye.pipeline.pyfunc import _load_pyfunc
_load_pyfunc(sys.argv[1]).predict(sys.argv[2:])
print(*imported - sys.stdlib_module_names - {"roadeye"})
"""


@pytest.fixture(scope="module")
def model(built_cracks):
    return roadeye.load(built_cracks / "models/cracks")


def collect_garbage(store):
    uris = ["--backend-store-uri", store.uri, "--tracking-uri", store.uri]
    try:
        result = CliRunner().invoke(gc, uris)
    finally:
        mlflow.set_tracking_uri(None)
    assert result.exit_code == 0, result.output


def fetch_identity(uri):
    return read_bundle(fetch_bundle(uri)).identity


def test_champion_survives_deletion_of_its_experiment_and_gc(home, model, monkeypatch):
    store = Store(None)
    assert register_model(store, model, {"verdict": "first"}) == "1"
    run_id = get_champion_version(store, "cracks").run_id
    store.client.delete_experiment(store.get_experiment_id("cracks-promotions"))
    collect_garbage(store)
    with pytest.raises(mlflow.MlflowException, match="not found"):
        store.client.get_run(run_id)

    monkeypatch.chdir(home.rename(home.with_name("moved")))
    assert fetch_identity(CHAMPION) == model.bundle.identity
    monkeypatch.setenv("MLFLOW_TRACKING_URI", Store(None).uri)
    monkeypatch.setattr(sys, "path", list(sys.path))  # MLflow prepends the model's code.
    image, _ = make_crack_frame(100)
    mask = mlflow.pyfunc.load_model(CHAMPION).predict(image)
    np.testing.assert_array_equal(mask, model.predict(image).result)


def test_version_in_a_runs_artifacts_opens_until_gc_deletes_them(home, model, tmp_path):
    store = Store(None)
    shutil.copytree(model.directory, tmp_path / "artifacts/model/data/cracks")
    with start_run(store, "cracks-promotions", {}) as promotion:
        promotion.log_files(tmp_path / "artifacts")
    source = f"{store.client.get_run(promotion.id).info.artifact_uri}/model"
    store.client.create_registered_model("cracks")
    store.client.create_model_version("cracks", source)
    assert fetch_identity("models:/cracks/1") == model.bundle.identity

    store.client.delete_run(promotion.id)
    collect_garbage(store)
    with pytest.raises(RoadeyeError, match="holds no roadeye bundle"):
        fetch_bundle("models:/cracks/1")


@pytest.mark.parametrize(
    ("uri", "message"),
    [
        ("models:/lanes@champion", "Run `roadeye promote` first"),
        ("models:/cracks@best", "no alias 'best'. Its aliases: champion"),
        ("models:/cracks/9", "cracks has no version 9"),
        ("models:/cracks", "write models:/cracks@champion"),
    ],
)
def test_unknown_model_uri_error_names_the_unknown_part(home, uri, message):
    client = Store(None).client
    client.create_registered_model("cracks")
    client.create_model_version("cracks", home.as_uri())
    client.set_registered_model_alias("cracks", "champion", "1")
    with pytest.raises(RoadeyeError, match=message):
        fetch_bundle(uri)


@pytest.mark.parametrize("is_server", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_registry_uri_selects_a_separate_registry(home, model, tmp_path, monkeypatch, is_server):
    database_uri = make_sqlite_uri(shutil.copyfile(home / "mlflow.db", tmp_path / "registry.db"))
    with run_mlflow_server(tmp_path, database_uri) if is_server else nullcontext() as address:
        monkeypatch.setenv("MLFLOW_REGISTRY_URI", f"http://{address}" if address else database_uri)
        store = Store(None)
        register_model(store, model, {})
        assert str(get_champion_version(store, "cracks").version) == "1"
        monkeypatch.chdir(tmp_path)  # Outside any workspace.
        assert fetch_identity(CHAMPION) == model.bundle.identity
    for uri, expected_count in ((store.uri, 0), (database_uri, 1)):
        assert len(MlflowClient(uri, uri).search_model_versions()) == expected_count


def test_pip_requirements_cover_what_prediction_imports(built_cracks, tmp_path):
    images = [save_image(tmp_path / name, make_crack_frame(0)[0]) for name in ("a.jpg", "a.png")]
    bundle_directory = built_cracks / "models/cracks"
    modules = run_command(
        sys.executable, "-c", IMPORT_TRACING_SCRIPT, bundle_directory, *images
    ).split()
    assert "openvino" in modules
    required = set(map(canonicalize_name, PREDICTION_REQUIREMENTS))
    providers = importlib.metadata.packages_distributions()
    assert [m for m in modules if required.isdisjoint(map(canonicalize_name, providers[m]))] == []
