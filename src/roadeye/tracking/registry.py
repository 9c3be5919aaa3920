"""Bundles in MLflow's model registry."""

import atexit
import importlib.metadata
import re
import shutil
import tempfile
from pathlib import Path

from mlflow.artifacts import download_artifacts, list_artifacts
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from roadeye.core.databases import redact_passwords
from roadeye.core.errors import RoadeyeError
from roadeye.core.fingerprints import PACKAGE_DIRECTORY
from roadeye.inference.bundle import METADATA_FILE
from roadeye.inference.model import Model
from roadeye.tracking.runs import start_run
from roadeye.tracking.store import Store

ALIAS = "champion"
PREDICTION_REQUIREMENTS = (
    "charset-normalizer",
    "natsort",
    "numpy",
    "opencv-python-headless",
    "openvino",
    "pillow",
    "pydantic",
    "rich",
    "ruamel.yaml",
    "scikit-image",
    "scipy",
    "simplejpeg",
)
"""The distributions that a registered model needs besides MLflow."""
_MODEL_URI_PATTERN = re.compile(r"models:/([\w-]+)(?:@([\w-]+)|/(\d+))")


def get_champion_version(store: Store, name: str) -> ModelVersion | None:
    """Return the version of the model `name` that has the champion alias, if there is one."""
    store = store.get_model_store()
    with store.translate_errors():
        number = (_get_aliases(store, name) or {}).get(ALIAS)
        return store.client.get_model_version(name, number) if number else None


def register_model(store: Store, model: Model, evidence: dict[str, str]) -> str:
    """Register `model` as the champion, with `evidence` as tags, and return its version number.

    The files belong to a logged model, which `mlflow gc` keeps while a version uses it. It would
    delete a run's artifacts with the run.
    """
    store = store.get_model_store()
    client, name = store.client, model.task.name
    experiment = f"{name}-promotions"
    tags = evidence | {"training_run": str(model.bundle.run_id)}
    with tempfile.TemporaryDirectory() as directory, start_run(store, experiment, tags) as run:
        _save_pyfunc_model(model, Path(directory))
        with store.translate_errors():
            logged = client.create_logged_model(store.get_experiment_id(experiment), name, run.id)
            with store.allow_slow_transfer():
                client.log_model_artifacts(logged.model_id, directory)
            client.finalize_logged_model(logged.model_id, "READY")
            if _get_aliases(store, name) is None:
                client.create_registered_model(name)
            version = client.create_model_version(
                name, logged.artifact_location, run.id, tags, model_id=logged.model_id
            )
            client.set_registered_model_alias(name, ALIAS, version.version)
    return str(version.version)


def download_bundle(store: Store, version: ModelVersion) -> Path:
    """Download `version` from its source to a bundle directory, which is deleted at exit."""
    store = store.get_model_store()
    directory = tempfile.mkdtemp(prefix="roadeye-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    with store.allow_slow_transfer():
        source = store.client.get_model_version_download_uri(version.name, version.version)
        if list_artifacts(source, tracking_uri=store.uri):
            download_artifacts(f"{source}/data", dst_path=directory, tracking_uri=store.uri)
    if metadata_file := next(Path(directory).rglob(METADATA_FILE), None):
        return metadata_file.parent
    raise RoadeyeError(
        f"models:/{version.name}/{version.version}: its source, {redact_passwords(source)}, holds "
        "no roadeye bundle. Restore those files, or move the alias to another version in MLflow."
    )


def fetch_bundle(uri: str) -> Path:
    """Download `models:/NAME@ALIAS` or `models:/NAME/NUMBER`, and return the bundle directory."""
    store = Store(None).get_model_store()
    return download_bundle(store, get_model_version(store, uri))


def get_model_version(store: Store, uri: str) -> ModelVersion:
    """Return the version that `uri` names, or raise an error that says which part is unknown."""
    if not (match := _MODEL_URI_PATTERN.fullmatch(uri)):
        raise RoadeyeError(f"{uri}: write models:/cracks@champion or models:/cracks/3.")
    name, alias, number = match.groups()
    with store.translate_errors():
        aliases = _get_aliases(store, name)
        if aliases is None:
            raise RoadeyeError(f"{uri} is not in the registry. Run `roadeye promote` first.")
        if alias and alias not in aliases:
            known = ", ".join(sorted(aliases)) or "none"
            raise RoadeyeError(f"{uri}: {name} has no alias {alias!r}. Its aliases: {known}.")
        try:
            return store.client.get_model_version(name, number or aliases[alias])
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            raise RoadeyeError(
                f"{uri}: {name} has no version {number}. `roadeye ui` lists its versions."
            ) from None


def _get_aliases(store: Store, name: str) -> dict[str, str] | None:
    """Return the version number of each alias, or None if `name` is not registered."""
    try:
        return store.client.get_registered_model(name).aliases
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return None
        raise


def _save_pyfunc_model(model: Model, output_directory: Path) -> None:
    """Write a pyfunc model without a pickle. roadeye is not on PyPI, so its code is included."""
    import mlflow.pyfunc

    mlflow.pyfunc.save_model(
        output_directory,
        loader_module="roadeye.pipeline.pyfunc",
        data_path=str(model.directory),
        code_paths=[str(PACKAGE_DIRECTORY)],
        pip_requirements=[
            f"{name}=={importlib.metadata.version(name)}" for name in PREDICTION_REQUIREMENTS
        ],
    )
