"""The report stage: one self-contained page for all the workspace's models."""

from typing import Any

from roadeye.core.console import print_message, print_table
from roadeye.core.files import read_json, write_file_atomically
from roadeye.inference.bundle import read_bundle
from roadeye.reporting.colours import (
    FALSE_NEGATIVE_COLOUR,
    FALSE_POSITIVE_COLOUR,
    TRUE_POSITIVE_COLOUR,
)
from roadeye.reporting.pages import render_template
from roadeye.tasks.base import Task
from roadeye.tasks.registry import get_task
from roadeye.workspace.config import WorkspaceConfig
from roadeye.workspace.layout import Workspace, require_stage_output


def run_stage(workspace: Workspace, config: WorkspaceConfig) -> None:
    """Write the workspace's index page from the evaluate stage's outputs."""
    page = render_template(
        "index.html",
        models=[_load_model_section(workspace, get_task(name)) for name in config.models],
        synthetic=config.demo is not None,
        survey=_read_survey_summary(workspace, config),
        legend={
            "hit": TRUE_POSITIVE_COLOUR,
            "miss": FALSE_NEGATIVE_COLOUR,
            "false alarm": FALSE_POSITIVE_COLOUR,
        },
    )
    write_file_atomically(workspace.index_page, page)
    print_message(f"Wrote {workspace.index_page}")


def _read_survey_summary(workspace: Workspace, config: WorkspaceConfig) -> dict[str, float] | None:
    path = workspace.demo_survey / "summary.json"
    return read_json(path) if config.demo and path.exists() else None


def _load_model_section(workspace: Workspace, task: Task) -> dict[str, Any]:
    details_directory = require_stage_output(workspace.get_reports_directory(task.name) / "details")
    bundle = read_bundle(workspace.get_bundle_directory(task.name))
    return read_json(details_directory / "summary.json") | {
        "name": task.name,
        "title": task.title,
        "headline_metrics": task.headline_metrics,
        "metrics_description": task.metrics_description,
        "metrics": bundle.metrics,
        "run_id": bundle.run_id,
        "files": {path.name: path.read_bytes() for path in details_directory.iterdir()},
    }


def print_results(workspace: Workspace, config: WorkspaceConfig) -> None:
    """Print each model's headline metrics, the demo survey's total, and the output paths."""
    for task in map(get_task, config.models):
        metrics_path = workspace.get_reports_directory(task.name) / "metrics.json"
        metrics = read_json(require_stage_output(metrics_path))
        names = task.headline_metrics
        print_table(
            task.title + (" (synthetic)" if metrics["synthetic"] else ""),
            ["split", *names],
            [[split, *(metrics[split][name] for name in names)] for split in ("val", "test")],
        )
    if survey := _read_survey_summary(workspace, config):
        print_message(
            f"Demo survey (synthetic): {survey['surveyed_m']:.1f} m of sealed crack; "
            f"the true length is {survey['true_m']:.1f} m.\n"
        )
    print_message(f"Report: {workspace.index_page}\nModels: {workspace.root / 'models'}")
