"""The connection to MLflow: the workspace's database, or the URIs in the environment."""

import logging
import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.request import url2pathname

from mlflow import MlflowClient
from mlflow.entities import Run as StoredRun
from mlflow.exceptions import MlflowException
from sqlalchemy import make_url
from sqlalchemy.exc import SQLAlchemyError

from roadeye.core.databases import (
    find_file_remedy,
    make_sqlite_uri,
    open_connection,
    redact_passwords,
)
from roadeye.core.errors import RoadeyeError
from roadeye.tracking.embedded import ARTIFACT_DIRECTORY, DATABASE_FILE, prepare_database
from roadeye.workspace.layout import Workspace

_TIMEOUT_VARIABLE = "MLFLOW_HTTP_REQUEST_TIMEOUT"
_TRANSFER_TIMEOUT_S = 600
# Retries follow after 0, 2, 4 and 8 s. MLflow's defaults retry a dead server for minutes.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "4")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "1")
os.environ.setdefault(_TIMEOUT_VARIABLE, "15")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")  # It may hold a password.
logging.getLogger("mlflow").setLevel(logging.CRITICAL)  # It logs errors with tracebacks.

_DATABASE_SERVER_SCHEMES = ("postgresql", "mysql", "mssql")
_ERROR_TYPES = (MlflowException, SQLAlchemyError, sqlite3.Error, ImportError, OSError)
_MAX_CAUSE_LENGTH = 400


class TrackingError(RoadeyeError):
    """An MLflow request failed."""


class Store:
    """An MLflow client for `MLFLOW_TRACKING_URI` and `MLFLOW_REGISTRY_URI`.

    The tracking URI defaults to the workspace's database, and the registry URI to the tracking URI.
    With `workspace=None`, the workspace is the one that contains the working directory, if any.
    """

    def __init__(self, workspace: Workspace | None, uri: str | None = None) -> None:
        tracking_uri = uri or os.environ.get("MLFLOW_TRACKING_URI", "")
        registry_uri = os.environ.get("MLFLOW_REGISTRY_URI", "")
        try:
            self._workspace: Workspace | None = workspace or Workspace.find_current()
        except RoadeyeError:
            if not (tracking_uri or registry_uri):
                raise
            self._workspace = None
        self._embedded_uri = ""
        base_directory = Path.cwd()
        if self._workspace:
            home = self._workspace.home
            self._embedded_uri = make_sqlite_uri(home / DATABASE_FILE)
            if home != self._workspace.root:  # DVC deletes an experiment's temporary copy.
                base_directory = home
        self.uri = tracking_uri or self._embedded_uri or registry_uri
        self.registry_uri = registry_uri or self.uri
        with self.translate_errors():
            self.uri = _make_absolute_uri(self.uri, base_directory)
            self.registry_uri = _make_absolute_uri(self.registry_uri, base_directory)
            for one_uri in {self.uri, self.registry_uri}:
                if one_uri == self._embedded_uri:
                    prepare_database(home)
                elif one_uri.startswith(_DATABASE_SERVER_SCHEMES):
                    open_connection(one_uri).close()  # MLflow would retry for minutes.
            self.client = MlflowClient(self.uri, self.registry_uri)

    def get_model_store(self) -> Store:
        """Return the store that holds the files of registered models.

        A registry server accepts only sources in its own tracking store.
        """
        is_separate_server = self.registry_uri != self.uri and is_http_uri(self.registry_uri)
        return Store(self._workspace, self.registry_uri) if is_separate_server else self

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Convert MLflow, database and file errors to a `TrackingError` that names the cause."""
        try:
            yield
        except _ERROR_TYPES as error:
            location = self.uri
            if self.registry_uri != self.uri:
                location += f" (registry: {self.registry_uri})"
            cause = redact_passwords(str(error).partition("\n")[0])[:_MAX_CAUSE_LENGTH]
            message = f"MLflow at {redact_passwords(location)} failed ({cause})."
            remedy = find_file_remedy(error) or self._find_service_remedy(error)
            raise TrackingError(f"{message} {remedy}." if remedy else message) from None

    @contextmanager
    def allow_slow_transfer(self) -> Iterator[None]:
        """Like `translate_errors`, with an HTTP timeout that is long enough for a large file."""
        request_timeout = os.environ[_TIMEOUT_VARIABLE]
        os.environ[_TIMEOUT_VARIABLE] = str(max(int(request_timeout), _TRANSFER_TIMEOUT_S))
        try:
            with self.translate_errors():
                yield
        finally:
            os.environ[_TIMEOUT_VARIABLE] = request_timeout

    def get_experiment_id(self, name: str) -> str:
        """Return the id of the experiment `name`, after creating or restoring it if necessary."""
        experiment = self.client.get_experiment_by_name(name)
        if experiment is None:
            try:
                return self.client.create_experiment(name, self._get_artifact_location(name))
            except MlflowException:  # Another process may have created it since the lookup.
                if (experiment := self.client.get_experiment_by_name(name)) is None:
                    raise
        if experiment.lifecycle_stage == "deleted":
            self.client.restore_experiment(experiment.experiment_id)
        return experiment.experiment_id

    def search_runs(self, experiment_id: str, filter_string: str) -> list[StoredRun]:
        """Return the matching runs from all result pages, newest first."""
        page = self.client.search_runs([experiment_id], filter_string)
        runs = list(page)
        while page.token:
            page = self.client.search_runs([experiment_id], filter_string, page_token=page.token)
            runs += page
        return runs

    def _get_artifact_location(self, experiment_name: str) -> str | None:
        """Without a server, MLflow's default would be relative to the working directory."""
        if self._workspace and self.uri.startswith(("sqlite", *_DATABASE_SERVER_SCHEMES)):
            return (self._workspace.home / ARTIFACT_DIRECTORY / experiment_name).as_uri()
        return None

    def _find_service_remedy(self, error: Exception) -> str | None:
        """MLflow reports these causes only in the text of its errors."""
        text, error_code = str(error), getattr(error, "error_code", "")
        if "out-of-date database schema" in text and self.uri == self._embedded_uri:
            return "Run `roadeye upgrade`"
        if "Invalid Host header" in text:
            return "Add this host name to the server's --allowed-hosts"
        if error_code in ("UNAUTHENTICATED", "CUSTOMER_UNAUTHORIZED", "PERMISSION_DENIED"):
            return "Check MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or the token"
        if re.search(r"error code (429|50[234])|too many \d+ error responses", text):
            return "The server is overloaded or restarting; try again later"
        is_unreachable = "Max retries exceeded" in text or isinstance(error, SQLAlchemyError)
        if is_unreachable or error_code == "ENDPOINT_NOT_FOUND":
            names = [f"MLFLOW_{kind}_URI" for kind in ("TRACKING", "REGISTRY")]
            if defined_names := [name for name in names if os.environ.get(name)]:
                return f"Check {' and '.join(defined_names)}, and that the server is running"
        return None


def is_http_uri(uri: str) -> bool:
    """Return whether `uri` names an MLflow server."""
    return uri.startswith(("http://", "https://"))


def _make_absolute_uri(uri: str, base_directory: Path) -> str:
    """Resolve a relative SQLite or file URI against `base_directory`. Others are unchanged."""
    if uri.startswith("sqlite"):
        url = make_url(uri)
        if url.database:
            return url.set(database=str(base_directory / url.database)).render_as_string()
    elif uri.startswith("file:"):
        return (base_directory / url2pathname(uri, require_scheme=True)).as_uri()
    elif ":" not in uri and not uri.startswith("databricks"):
        return (base_directory / uri).as_uri()
    return uri
