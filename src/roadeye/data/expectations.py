"""The Great Expectations suite that a manifest must pass before training."""

import html
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import great_expectations as gx
import pandas as pd
from great_expectations.data_context.types.base import (
    DataContextConfig,
    InMemoryStoreBackendDefaults,
    ProgressBarsConfig,
)

from roadeye.core.errors import format_bullet_list
from roadeye.data.manifest import SPLITS, Frame

# Each check is a column that must be null. A value in it describes the frame's fault.
CHECKS = {
    "image_problem": "Every frame must be readable and reviewed",
    "label_problem": "Every image must have one readable label",
    "size_mismatch": "Labels must have their image's size; export them again",
    "unknown_labels": "Labels must be known; correct them, or list them in params.yaml under "
    "data.labels, data.other_labels or data.ignore_labels",
    "copy_elsewhere": "A frame and its copy must share a split; remove one, or edit splits.csv",
    "group_elsewhere": "A group must lie in one split; edit splits.csv",
}
_POSITIVES_CHECK = (
    "Every split needs a frame with positives, in a group of its own, and a model-labelled frame "
    "counts only for train; label more distinct frames, or edit splits.csv"
)


@dataclass(frozen=True)
class ValidationResult:
    """The description of every check, and a message for each failed one."""

    checks: list[str]
    failures: list[str]


def check_manifest(frames: list[Frame], docs_directory: Path) -> ValidationResult:
    """Run the suite, and write its Data Docs to `docs_directory`."""
    table = _build_table(frames)
    expect = gx.expectations
    expectations = [
        expect.ExpectColumnValuesToBeNull(column=column, description=description)
        for column, description in CHECKS.items()
    ] + [
        expect.ExpectColumnSumToBeBetween(
            column=f"{split}_positives", min_value=1, description=f"{_POSITIVES_CHECK} ({split})"
        )
        for split in SPLITS
    ]
    context = _create_context(docs_directory)
    asset = context.data_sources.add_pandas("roadeye").add_dataframe_asset("manifest")
    definition = gx.ValidationDefinition(
        name="manifest",
        data=asset.add_batch_definition_whole_dataframe("frames"),
        suite=context.suites.add(gx.ExpectationSuite("labelled frames", expectations)),
    )
    suite_result = context.validation_definitions.add(definition).run(
        batch_parameters={"dataframe": table},
        result_format={"result_format": "COMPLETE", "unexpected_index_column_names": ["image"]},
    )
    context.build_data_docs()
    failures = [
        _describe_failure(result, frames) for result in suite_result.results if not result.success
    ]
    return ValidationResult([item.description for item in expectations], sorted(failures))


def _build_table(frames: list[Frame]) -> pd.DataFrame:
    duplicate_conflicts = _find_split_conflicts(frames, "original")
    group_conflicts = _find_split_conflicts(frames, "group")
    rows = []
    for frame in frames:
        texts = dict.fromkeys(CHECKS, "") | frame.get_faults()
        texts["image"] = frame.image
        texts["copy_elsewhere"] = duplicate_conflicts.get(frame.image, "")
        texts["group_elsewhere"] = group_conflicts.get(frame.image, "")
        # Data Docs put values into their pages unescaped.
        escaped = {column: html.escape(text) or None for column, text in texts.items()}
        positives = {f"{s}_positives": frame.positives * (frame.split == s) for s in SPLITS}
        rows.append(escaped | positives)
    return pd.DataFrame(rows)


def _find_split_conflicts(frames: list[Frame], attribute: str) -> dict[str, str]:
    """Return a description, by image, of each frame whose `attribute` occurs in another split."""
    included_frames = [frame for frame in frames if frame.split in SPLITS]
    examples: dict[str, dict[str, str]] = defaultdict(dict)
    for frame in included_frames:
        examples[getattr(frame, attribute)].setdefault(frame.split, frame.image)
    return {
        frame.image: f"in {frame.split}, but {other_image} is in {other_split}"
        for frame in included_frames
        for other_split, other_image in examples[getattr(frame, attribute)].items()
        if other_split != frame.split
    }


def _create_context(docs_directory: Path) -> gx.data_context.AbstractDataContext:
    site = {
        "class_name": "SiteBuilder",
        "show_how_to_buttons": False,
        "store_backend": {
            "class_name": "TupleFilesystemStoreBackend",
            "base_directory": str(docs_directory.resolve()).replace("$", r"\$"),  # Not a variable.
        },
        "site_index_builder": {"class_name": "DefaultSiteIndexBuilder"},
    }
    config = DataContextConfig(
        store_backend_defaults=InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
        data_docs_sites={"local": site},
        progress_bars=ProgressBarsConfig(globally=False),
    )
    return gx.get_context(project_config=config, mode="ephemeral")


def _describe_failure(result: gx.core.ExpectationValidationResult, frames: list[Frame]) -> str:
    column = result.expectation_config.kwargs["column"]
    if column in CHECKS:
        rows = result.result.get("unexpected_index_list", [])
        lines = [html.unescape(f"{row['image']}: {row[column]}") for row in rows]
    else:
        lines = [frame.image for frame in frames if f"{frame.split}_positives" == column]
    return (
        f"{result.expectation_config.description}:\n{format_bullet_list(lines or ['(no frames)'])}"
    )
