"""Real servers on 127.0.0.1, each stopped when its block ends."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.helpers import find_free_port, start_command, wait_for_port

PASSWORD = "s3cret-w0rd"


@contextmanager
def run_server(*command, port=None, **options):
    """Yield the process of `command`, once it listens on `port` if that is given."""
    process = start_command(*command, quiet=True, **options)
    try:
        if port:
            wait_for_port(port)
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def run_mlflow_server(directory, store):
    """Yield HOST:PORT of an MLflow server in `directory`, with the backend URI `store`."""
    port = find_free_port()
    options = ["--host", "127.0.0.1", "--port", port, "--workers", 1]
    variables = {"MLFLOW_BACKEND_STORE_URI": store, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with run_server("mlflow", "server", *options, port=port, cwd=directory, **variables):
        yield f"127.0.0.1:{port}"


@contextmanager
def run_postgres(*databases):
    """Yield the URL of each new database, with its password."""
    initdb = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=""
    )
    if not initdb:
        pytest.fail("This test needs PostgreSQL's server, such as Debian's package postgresql.")
    user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
    with tempfile.TemporaryDirectory() as directory:

        def run_program(program, *arguments):
            command = [Path(initdb).resolve().with_name(program), *map(str, arguments)]
            environment = os.environ | {"PGPASSWORD": PASSWORD}
            subprocess.run(command, check=True, user=user, cwd=directory, env=environment)

        Path(directory, "password").write_text(PASSWORD)
        if user:
            shutil.chown(directory, user)
        run_program(
            "initdb", "data", "-U", "team", "--pwfile=password", "--auth=scram-sha-256", "-N"
        )
        port = find_free_port()
        run_program(
            "pg_ctl", "start", "-D", "data", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k ''"
        )
        try:
            for name in databases:
                run_program("createdb", "-h", "127.0.0.1", "-p", port, "-U", "team", name)
            yield [f"postgresql://team:{PASSWORD}@127.0.0.1:{port}/{name}" for name in databases]
        finally:
            run_program("pg_ctl", "stop", "-D", "data", "-m", "immediate")
