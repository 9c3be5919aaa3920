"""Checkpoints, from which an interrupted training run resumes."""

import io
from pathlib import Path
from typing import Any

import torch

from roadeye.core.files import write_file_atomically


class Checkpoint:
    """One file in `directory`, named by the `fingerprint` of the inputs of one training run."""

    def __init__(self, directory: Path, fingerprint: str) -> None:
        self._path = directory / f"{fingerprint}.pt"

    def load_state(self) -> dict[str, Any] | None:
        """Return the saved state with its tensors on the CPU, or None if there is none."""
        if not self._path.is_file():
            return None
        return torch.load(self._path, map_location="cpu", weights_only=True)

    def save_state(self, state: dict[str, Any]) -> None:
        """Replace the saved state atomically."""
        buffer = io.BytesIO()
        torch.save(state, buffer)
        write_file_atomically(self._path, buffer.getvalue())

    def delete_file(self) -> None:
        """Delete the saved state."""
        self._path.unlink(missing_ok=True)
