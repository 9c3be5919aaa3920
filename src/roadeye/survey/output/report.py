"""The survey's report. Its size does not grow with the number of frames."""

import heapq
from functools import partial
from typing import Any

import cv2
import numpy as np
from matplotlib.axes import Axes

from roadeye.data.formats.frames import InputFrame
from roadeye.data.formats.images import encode_image, shrink_image
from roadeye.reporting.colours import FALSE_POSITIVE_COLOUR
from roadeye.reporting.pages import render_template
from roadeye.reporting.plots import render_plot
from roadeye.survey.geometry.cameras import Camera, resize_frame, transform_points
from roadeye.survey.measurement.aggregation import SurveyResult
from roadeye.survey.measurement.coverage import FrameRange
from roadeye.survey.measurement.quantities import DIRECTIONS, Crack
from roadeye.survey.measurement.sections import SECTION_LENGTHS_M, RouteSections
from roadeye.survey.output.summary import list_warnings
from roadeye.survey.positions.chainage import format_stake

_MAX_BARS, _MAX_CHARTS, _MAX_ROWS = 500, 12, 15
_SHARE_STYLES: dict[str, dict[str, Any]] = {
    "unread": {"fill": True, "color": ("0.6", 0.5)},
    "flagged": {"color": "0.2", "linestyle": ":"},
}


def get_middle_range(crack: Crack) -> FrameRange:
    """Return the range of the frame in which the report shows `crack`."""
    return crack.ranges[len(crack.ranges) // 2]


def draw_crack(frame: InputFrame, crack: Crack, camera: Camera) -> bytes:
    """Return a JPEG of the part of its middle `frame` around `crack`, with the centre line."""
    rgb = resize_frame(frame.read(colour=True), camera.frame_size).copy()
    points_m = crack.points_m - (0, get_middle_range(crack).origin_row * camera.m_per_px)
    beyond_m = points_m[:, 1] - camera.near_m
    visible_m = points_m[(beyond_m >= 0) & (beyond_m <= camera.length_m)]
    pixels = transform_points(visible_m, np.linalg.inv(camera.to_ground)).round().astype(int)
    for x, y in pixels.tolist():
        cv2.circle(rgb, (x, y), max(1, rgb.shape[1] // 800), FALSE_POSITIVE_COLOUR, cv2.FILLED)
    if len(pixels):
        margin = rgb.shape[1] // 12
        left, top = (pixels.min(0) - margin).clip(0)
        right, bottom = pixels.max(0) + margin + 1
        rgb = rgb[top:bottom, left:right]
    return encode_image(shrink_image(rgb, 560), ".jpg")


def render_report(result: SurveyResult, images: dict[int, bytes], **variables: Any) -> str:
    """Return report.html. `images` holds JPEGs by crack id; `variables` go to the template."""
    section_m = 100 if result.get_total("road_m") > 1000 else 10
    rows = (row for sections in result.sections for row in sections.generate_rows(section_m))
    cracked_rows = (row for row in rows if row["length_m"])
    routes = sorted(result.sections, key=lambda sections: -sections.get_total("road_m"))
    longest = [row for _, _, row, _ in sorted(result.longest_cracks, reverse=True)]
    return render_template(
        "survey.html",
        totals={n: result.get_total(n) for n in ("length_m", "area_m2", "read_m", "unread_m")},
        crack_count=result.crack_count,
        warnings=list_warnings(result),
        notes=result.notes,
        by_direction={name: result.get_total(f"{name}_m") for name in DIRECTIONS},
        by_lane=dict(sorted(result.lane_lengths_m.items())),
        charts=[
            (sections.route.name, render_plot(partial(_plot_strip_chart, sections), width_in=10.5))
            for sections in routes[:_MAX_CHARTS]
        ],
        route_count=len(routes),
        section_m=section_m,
        worst=heapq.nlargest(_MAX_ROWS, cracked_rows, lambda row: row["length_m"]),
        longest=[(row, images[row["id"]]) for row in longest if row["id"] in images],
        unread=result.unread[:_MAX_ROWS],
        unread_frame_count=len(result.unread),
        **variables,
    )


def _plot_strip_chart(sections: RouteSections, axes: Axes) -> None:
    road_m = sections.get_total("road_m")
    lengths_m = (length_m for length_m in SECTION_LENGTHS_M if road_m / length_m <= _MAX_BARS)
    section_m = next(lengths_m, SECTION_LENGTHS_M[-1])
    rows = list(sections.generate_rows(section_m))
    edges = [rows[0]["start_m"], *(row["end_m"] for row in rows)]
    baseline = np.zeros(len(rows))
    for direction in DIRECTIONS:
        top = baseline + [row[f"{direction}_m"] or 0 for row in rows]
        axes.stairs(top, edges, baseline=baseline, fill=True, label=direction)
        baseline = top
    for name, style in _SHARE_STYLES.items():
        shares = np.array([row[f"{name}_m"] for row in rows]) / section_m
        if shares.max() > 1e-3:
            transform = axes.get_xaxis_transform()
            axes.stairs(shares, edges, transform=transform, label=f"{name} share", **style)
    axes.xaxis.set_major_formatter(lambda chainage_m, _: format_stake(chainage_m))
    axes.set(xlim=(edges[0], edges[-1]), ylabel=f"metres of sealed crack per {section_m} m")
    axes.legend(ncols=5, loc="lower left", bbox_to_anchor=(0, 1), frameon=False)
