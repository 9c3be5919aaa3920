"""The ledger: the split of every frame that was ever assigned, one JSON line each."""

import json
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, Field

from roadeye.core.files import write_file_atomically
from roadeye.data.formats.records import parse_record
from roadeye.data.formats.text import parse_json, read_text
from roadeye.data.identity import match_fingerprints
from roadeye.data.manifest import Frame


class LedgerEntry(BaseModel):
    """One line. Release 0.1.0 wrote neither `pixel_hash` nor `fingerprint`."""

    image: str
    split: str
    group: str
    image_hash: str
    """The hash of the frame's first file, by which the bundles of release 0.1.0 know it."""
    pixel_hash: str = ""
    fingerprint: str = Field("", pattern="^[0-9a-f]*$")


class Ledger:
    """The entries by image name. Those of removed frames stay, in case the frames return."""

    def __init__(self, path: Path) -> None:
        self.path = path
        lines = read_text(path).split("\n") if path.is_file() else []
        documents = [parse_json(line, path) for line in lines if line.strip()]
        entries = [parse_record(LedgerEntry, document, path) for document in documents]
        self.entries = {entry.image: entry for entry in entries}

    def find_entries(self, frames: Sequence[Frame]) -> list[LedgerEntry | None]:
        """Return the entry that has each frame's content, under any name, or None for a new frame.

        An exact match outranks a fingerprint match, and the frame's own name breaks ties.
        """
        entries = list(self.entries.values())
        by_hash = {key: entry for entry in entries for key in (entry.image_hash, entry.pixel_hash)}
        by_hash.pop("", None)
        results: list[LedgerEntry | None] = []
        for frame in frames:
            named_entry = self.entries.get(frame.image)
            if named_entry and _matches_exactly(frame, named_entry):
                results.append(named_entry)
            else:
                results.append(by_hash.get(frame.pixel_hash) or by_hash.get(frame.image_hash))

        unmatched = [index for index, entry in enumerate(results) if entry is None]
        queries = [frames[index].fingerprint for index in unmatched]
        all_matches = match_fingerprints(queries, [entry.fingerprint for entry in entries])
        for index, matches in zip(unmatched, all_matches, strict=True):
            similar = {entries[match].image: entries[match] for match in matches}
            results[index] = similar.get(frames[index].image) or next(iter(similar.values()), None)
        return results

    def find_overwritten_images(self, frames: Sequence[Frame]) -> list[str]:
        """Return the names that now hold another image, if no frame has the recorded image."""
        present_hashes = {entry.image_hash for entry in self.find_entries(frames) if entry}
        return [
            frame.image
            for frame in frames
            if (entry := self.entries.get(frame.image)) and entry.image_hash not in present_hashes
        ]

    def record_frames(self, frames: Sequence[Frame]) -> None:
        """Add or update the entries of `frames`, and write the file."""
        for frame in frames:
            self.entries[frame.image] = LedgerEntry(
                image=frame.image,
                split=frame.excluded_from or frame.split,
                group=frame.group,
                image_hash=frame.first_image_hash,
                pixel_hash=frame.pixel_hash,
                fingerprint=frame.fingerprint,
            )
        documents = [self.entries[image].model_dump() for image in sorted(self.entries)]
        lines = [json.dumps(document, ensure_ascii=False) + "\n" for document in documents]
        write_file_atomically(self.path, "".join(lines))


def _matches_exactly(frame: Frame, entry: LedgerEntry) -> bool:
    """An unreadable frame has no hash, and neither has an entry whose hash the user cleared."""
    if not frame.image_hash or not entry.image_hash:
        return True
    same_pixels = bool(frame.pixel_hash) and frame.pixel_hash == entry.pixel_hash
    return same_pixels or frame.image_hash == entry.image_hash
