"""`roadeye ui`: MLflow's UI with one worker, and links to the runs tables."""

import os
import sys
from urllib.parse import urlsplit

from roadeye.core.console import print_message
from roadeye.core.databases import redact_passwords
from roadeye.tracking.store import Store, is_http_uri
from roadeye.workspace.config import WorkspaceConfig
from roadeye.workspace.layout import Workspace

DEFAULT_PORT = 5000


def get_ui_url(store: Store, port: int = DEFAULT_PORT) -> str:
    """Return the base URL of the UI, without credentials. `port` applies to a local store."""
    if not is_http_uri(store.uri):
        return f"http://127.0.0.1:{port}"
    parts = urlsplit(store.uri.rstrip("/"))
    return redact_passwords(parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl())


def serve_ui(workspace: Workspace, config: WorkspaceConfig, port: int) -> None:
    """Print the links, then replace this process with the UI unless a server already has one."""
    store = Store(workspace)
    for task in config.models:
        with store.translate_errors():
            experiment_id = store.get_experiment_id(task)
        route = f"experiments/{experiment_id}/runs?workflowType=machine_learning"
        print_message(f"{task}: {get_ui_url(store, port)}/#/{route}")
    if is_http_uri(store.uri):
        return
    print_message("MLflow is starting, which takes a few seconds. Ctrl-C stops it.")
    sys.stdout.flush()
    environment = os.environ | {
        "MLFLOW_BACKEND_STORE_URI": store.uri,  # Not an argument, where `ps` would show a password.
        "MLFLOW_REGISTRY_STORE_URI": store.uri
        if is_http_uri(store.registry_uri)
        else store.registry_uri,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    os.chdir(workspace.home)
    os.execve(sys.executable, [sys.executable, "-m", "mlflow", "ui", *options], environment)
