"""The repository's own dvc.yaml, tune.yaml and ignore files, which every workspace starts from."""

from pathlib import Path

from roadeye.core.fingerprints import PACKAGE_DIRECTORY


def find_template(name: str) -> Path:
    """Return the file `name`: packaged in a wheel, or at the root of a checkout."""
    packaged = PACKAGE_DIRECTORY / "workspace" / "templates" / name
    return packaged if packaged.exists() else PACKAGE_DIRECTORY.parents[1] / name
