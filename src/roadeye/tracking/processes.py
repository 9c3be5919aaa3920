"""Process identities, by which runs and trials of a killed process are recognised."""

import json
import socket

import psutil

_START_TIME_TOLERANCE_S = 5


def get_process_identity() -> str:
    """Return this process's host, id and start time as JSON. An id alone can be reused."""
    process = psutil.Process()
    return json.dumps([socket.gethostname(), process.pid, round(process.create_time())])


def is_process_dead(identity: str) -> bool:
    """Return whether the process has exited. It is always False for another host's process."""
    host, pid, start_time = json.loads(identity)
    if host != socket.gethostname():
        return False
    try:
        process = psutil.Process(pid)
        is_id_reused = abs(process.create_time() - start_time) > _START_TIME_TOLERANCE_S
        return is_id_reused or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
