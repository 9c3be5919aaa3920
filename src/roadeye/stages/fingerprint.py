"""The code stage: write the fingerprint files through which stages depend on code and weights.

It runs at the start of every `dvc repro`, so it imports neither numpy nor the tasks.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

from roadeye.core.console import print_warning
from roadeye.core.errors import RoadeyeError
from roadeye.core.files import compute_hash, hash_file, read_json, write_file_atomically, write_json
from roadeye.core.fingerprints import hash_code, list_package_files, list_task_names
from roadeye.data.formats.text import parse_yaml, read_text
from roadeye.workspace.layout import Workspace
from roadeye.workspace.version_control import describe_missing_raw_files

_TASK_STAGES = ("prepare", "validate", "train", "export", "calibrate", "evaluate")
_WORKSPACE_STAGES = ("demo", "demo_survey", "report")
_NO_FINGERPRINT = "none"  # DVC warns about an empty file.


def run_stage(workspace: Workspace) -> None:
    """Write `build/fingerprints`: `<stage>`, `<task>/<stage>` and `<task>/weights`."""
    directory = workspace.fingerprints_directory
    for name, fingerprint in _load_code_fingerprints(workspace).items():
        write_file_atomically(directory / name, fingerprint)

    params = parse_yaml(read_text(workspace.params_file), workspace.params_file)
    for task in list_task_names():
        if message := describe_missing_raw_files(workspace, task):
            print_warning(message)
        path = directory / task / "weights"
        try:
            write_file_atomically(path, _hash_initial_weights(workspace, params, task))
        except RoadeyeError as error:
            # A clone may lack the file or the registry, and must still accept the pulled model.
            print_warning(f"{error}\nThe initial weights of {task} are assumed to be unchanged.")
            if not path.exists():
                write_file_atomically(path, _NO_FINGERPRINT)


def compute_code_fingerprints() -> dict[str, str]:
    """Return the hash of each stage's code, by "<stage>" or "<task>/<stage>"."""
    fingerprints = {stage: hash_code(f"roadeye.stages.{stage}") for stage in _WORKSPACE_STAGES}
    for task in list_task_names():
        for stage in _TASK_STAGES:
            fingerprints[f"{task}/{stage}"] = hash_code(f"roadeye.stages.{stage}", task=task)
    return fingerprints


def _load_code_fingerprints(workspace: Workspace) -> dict[str, str]:
    """Cache the result by the package's content: hashing it is much faster than parsing it."""
    cache_file = workspace.scratch / "fingerprints.json"
    package_hash = compute_hash([hash_file(path) for path in list_package_files()])
    with suppress(FileNotFoundError, KeyError, ValueError):
        return read_json(cache_file)[package_hash]
    fingerprints = compute_code_fingerprints()
    write_json(cache_file, {package_hash: fingerprints})
    return fingerprints


def _hash_initial_weights(workspace: Workspace, params: Any, task: str) -> str:
    """Return a constant unless `params` names weights that can change under the same name."""
    models = _get_value(params, "models")
    if isinstance(models, list) and task not in models:
        return _NO_FINGERPRINT
    start_from = _get_value(params, task, "train", "start_from")
    pretrained = _get_value(params, task, "model", "pretrained")
    match start_from, pretrained:
        case str(uri), _ if uri.startswith("models:/"):
            return _identify_registered_model(workspace, uri)
        case str(directory), _:
            return _hash_weights_file(workspace, Path(directory, "weights.safetensors"))
        case None, str(file_name) if file_name.endswith(".safetensors"):
            return _hash_weights_file(workspace, Path(file_name))
    return _NO_FINGERPRINT


def _get_value(document: Any, *keys: str) -> Any:
    """Return None for a missing key or a malformed section, which the next stage reports."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def _hash_weights_file(workspace: Workspace, path: Path) -> str:
    path = workspace.home / path.expanduser()
    if not path.is_file():
        raise RoadeyeError(f"{path}: no such file.")
    return hash_file(path)


def _identify_registered_model(workspace: Workspace, uri: str) -> str:
    if "@" not in uri:  # A numbered version never changes.
        return _NO_FINGERPRINT
    from roadeye.tracking.registry import get_model_version
    from roadeye.tracking.store import Store

    version = get_model_version(Store(workspace), uri)
    return compute_hash([str(version.version), version.run_id])
