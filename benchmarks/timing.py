"""Timing of calls and of commands."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

# A child inherits its parent's peak memory, so a small intermediate process starts it.
_LAUNCHER = """
import json, resource, subprocess, sys, time
start_time = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
seconds = time.perf_counter() - start_time
print(json.dumps([seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024]))
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_mb: float


def measure_median_seconds(
    call: Callable[[], object], repeats: int = 20, warm_up_count: int = 2
) -> float:
    times = []
    for _ in range(warm_up_count + repeats):
        start_time = time.perf_counter()
        call()
        times.append(time.perf_counter() - start_time)
    time.sleep(0.5)  # Lets this library's threads stop spinning before the next is timed.
    return statistics.median(times[warm_up_count:])


def measure_command_cost(*command: object, cwd: Path | None = None, repeats: int = 1) -> Cost:
    launch = [sys.executable, "-c", _LAUNCHER, *map(str, command)]
    costs = [json.loads(subprocess.check_output(launch, cwd=cwd)) for _ in range(repeats)]
    return Cost(*sorted(costs)[len(costs) // 2])


def print_ratio(title: str, seconds: float, baseline: str, baseline_seconds: float) -> None:
    times = f"{1000 * seconds:,.1f} ms against {1000 * baseline_seconds:,.1f} ms ({baseline})"
    print(f"{title}: {times}: {baseline_seconds / seconds:.1f}x", flush=True)
