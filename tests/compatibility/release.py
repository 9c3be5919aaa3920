"""Running the released code."""

from tests.helpers import run_command

SURVEY_OPTIONS = ["--mm-per-px=10", "--frame-length=1.28", "--ahead=top"]


def run_released(release, *command, cwd=None):
    """Run `command` with the code in the `release` fixture's directory, by default in it."""
    return run_command(*command, cwd=cwd or release, PYTHONPATH=str(release / "code/src"))
