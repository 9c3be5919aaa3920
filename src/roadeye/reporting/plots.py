"""Plots as PNG bytes."""

import io
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

type _History = Sequence[Mapping[str, float]]


def render_plot(*panels: Callable[[Axes], object], width_in: float = 5.2) -> bytes:
    """Return a PNG with one row of axes, `width_in` inches each, that `panels` draw on."""
    figure = Figure((width_in * len(panels), 3.7), dpi=110, layout="constrained")
    axes_row = figure.subplots(1, len(panels), squeeze=False)[0]
    for draw_panel, axes in zip(panels, axes_row, strict=True):
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        draw_panel(axes)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()


def render_curves(history: _History) -> bytes:
    """Return a PNG of the "loss*" and "val_*" values of `history`, which has one row per epoch."""
    loss_names = [name for name in history[0] if name.startswith("loss")]
    metric_names = [
        name for name in history[0] if name.startswith("val_") and name != "val_threshold"
    ]
    return render_plot(
        partial(_plot_curves, history, loss_names, "Training loss"),
        partial(_plot_curves, history, metric_names, "Validation"),
    )


def _plot_curves(history: _History, names: list[str], title: str, axes: Axes) -> None:
    epochs = [row["epoch"] for row in history]
    for name in names:
        _, _, unprefixed_name = name.partition("_")
        label = unprefixed_name.replace("_", " ") or "total"
        axes.plot(epochs, [row[name] for row in history], marker=".", label=label)
    axes.set(xlabel="epoch", title=title)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend()
