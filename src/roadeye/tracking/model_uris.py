"""Opening a model by its directory or its registry URI."""

from pathlib import Path

from roadeye.inference.model import Model, load_model

REGISTRY_PREFIX = "models:/"


def resolve_bundle_directory(name: str, base: Path = Path()) -> Path:
    """Download a registry URI, or resolve a directory against `base`, and return the bundle."""
    if not name.startswith(REGISTRY_PREFIX):
        return base / Path(name).expanduser()
    from roadeye.tracking.registry import fetch_bundle  # MLflow takes a second to import.

    return fetch_bundle(name)


def load(model: str | Path, device: str = "cpu", *, streaming: bool = False) -> Model:
    """Open a bundle directory, or a registered model such as "models:/cracks@champion".

    On "cpu" it runs on the engine that it was calibrated with; on "cuda" or "mps", in torch.
    """
    return load_model(resolve_bundle_directory(str(model)), device, streaming=streaming)
