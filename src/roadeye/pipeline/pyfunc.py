"""What `mlflow.pyfunc.load_model` loads for a registered bundle."""

from pathlib import Path
from typing import Any

import numpy as np

from roadeye.inference.model import load_model


class _PyfuncModel:
    def __init__(self, bundle_directory: Path) -> None:
        self._model = load_model(bundle_directory)

    def predict(self, model_input: Any, params: Any = None) -> Any:
        """Return the mask or the lanes of one image, or a list of them for a list or 4-D array."""
        is_batch = isinstance(model_input, list | tuple) or np.ndim(model_input) == 4
        if is_batch:
            return [self._model.predict(image).result for image in model_input]
        return self._model.predict(model_input).result


def _load_pyfunc(path: str) -> _PyfuncModel:
    """MLflow calls this function by name."""
    return _PyfuncModel(Path(path))
