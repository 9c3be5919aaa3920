"""How time and memory grow with ten times the frames."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from benchmarks import inputs
from benchmarks.timing import measure_command_cost

_COMMANDS = (
    ("prepare", "cracks"),
    ("calibrate", "cracks"),
    ("evaluate", "cracks"),
    ("predict", "models/cracks", "data/raw/cracks", "--out", "masks"),
)


def time_scaling() -> None:
    """Print each command's time and peak memory on 89 and on 890 frames."""
    for count in (89, 890):
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch, "ws")
            init = ["roadeye", "init", root, "--cracks", inputs.get_crack_frames(count), "--link"]
            subprocess.run(init, check=True, stdout=subprocess.DEVNULL)
            shutil.copytree(
                inputs.get_quick_crack_workspace() / "build", root / "build"
            )  # One model for both.
            for command in _COMMANDS:
                cost = measure_command_cost("roadeye", *command, cwd=root)
                figures = f"{cost.seconds:.1f} s, {cost.peak_mb:.0f} MB"
                print(f"{command[0]}, {count} frames: {figures}", flush=True)
