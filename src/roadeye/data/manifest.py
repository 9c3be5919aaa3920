"""The manifest: one row for each frame of a data set."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from roadeye.core.files import compute_hash, read_json, write_json

SPLITS = ("train", "val", "test")
EXCLUDED = "excluded"
"""The `split` of a frame that is neither trained on nor scored."""
BATCH_PREFIX = "batch-"
"""The prefix of the top-level directories that `roadeye add` creates."""


@dataclass
class Frame:
    """One labelled image. Paths are relative to the data set, and sizes are in pixels."""

    image: str
    label: str | None = None
    image_hash: str = ""
    """The hash of the image file's bytes."""
    first_image_hash: str = ""
    """`image_hash` when the ledger first recorded the frame, before any retagging."""
    pixel_hash: str = ""
    fingerprint: str = ""
    """The perceptual hash; see `roadeye.data.identity`."""
    label_hash: str = ""
    width: int = 0
    height: int = 0
    label_width: int = 0
    label_height: int = 0
    positives: int = 0
    """The count of labelled crack pixels, or of lanes."""
    model_labelled: bool = False
    """Whether the label began as a model's prediction."""
    unknown_labels: str = ""
    image_problem: str = ""
    label_problem: str = ""
    original: str = ""
    """The `image` of the first frame among this frame's duplicates, itself included."""
    overlaps: list[str] = field(default_factory=list)
    """The `image` of frames that show the same surface, flipped, rotated, cropped or shifted."""
    scene: str = ""
    """Equal for frames that duplicates and overlaps link, and that belong in one split."""
    group: str = ""
    split: str = ""
    excluded_from: str = ""
    """The split that the frame was assigned to, if `split` is `EXCLUDED`."""

    @property
    def usable(self) -> bool:
        """Whether the image and the label are readable and have the same size."""
        sizes_match = (self.width, self.height) == (self.label_width, self.label_height)
        return sizes_match and not (self.image_problem or self.label_problem)

    def get_faults(self) -> dict[str, str]:
        """Return a description of each fault in the frame's own files, by the name of its check."""
        faults = {"image_problem": self.image_problem, "label_problem": self.label_problem}
        if not (self.usable or self.image_problem or self.label_problem):
            faults["size_mismatch"] = (
                f"{self.width}x{self.height}, "
                f"but {self.label} is {self.label_width}x{self.label_height}"
            )
        if self.unknown_labels:
            faults["unknown_labels"] = f"{self.label}: {self.unknown_labels}"
        return {check: fault for check, fault in faults.items() if fault}


def get_batch_directory(image: str) -> str:
    """Return the batch directory of the path `image`, with a trailing slash, or ""."""
    directory, separator, _ = image.partition("/")
    return directory + separator if separator and directory.startswith(BATCH_PREFIX) else ""


def write_manifest(path: Path, frames: Iterable[Frame]) -> None:
    """Write `frames` as a JSON array."""
    write_json(path, [asdict(frame) for frame in frames])


def read_manifest(path: Path) -> list[Frame]:
    """Read a manifest. Fields that an earlier release did not write have their defaults."""
    return [Frame(**row) for row in read_json(path)]


def hash_frames(frames: Iterable[Frame]) -> str:
    """Return a hash of the image files, labels and splits that is independent of their names."""
    return compute_hash(
        sorted((frame.image_hash, frame.label_hash, frame.split) for frame in frames)
    )
