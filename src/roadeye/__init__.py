"""Sealed-crack and lane models for road surveys."""

import os
from typing import TYPE_CHECKING, Any

from roadeye.core.errors import RoadeyeError

if TYPE_CHECKING:
    from roadeye.tracking.model_uris import load

__version__ = "0.2.0"
__all__ = ["RoadeyeError", "__version__", "load"]

# These libraries report usage unless told otherwise before they are imported.
for _name, _value in {
    "DVC_NO_ANALYTICS": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}.items():
    os.environ.setdefault(_name, _value)


def __getattr__(name: str) -> Any:
    if name == "load":  # Lazy, so that `roadeye --help` imports no numpy.
        from roadeye.tracking.model_uris import load

        return load
    raise AttributeError(f"module 'roadeye' has no attribute {name!r}")
