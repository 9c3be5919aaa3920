"""The centre lines of a mask, from tip to tip.

A skeleton's pixel count underestimates a diagonal by 29%, and the sum of its steps overestimates
other angles by up to 8%. The skeleton is therefore traced into branches, pruned of spurs, smoothed,
and extended to the mask's boundary. A tip ends one branch; a junction ends three or more.
"""

import math
from collections import Counter
from itertools import pairwise

import cv2
import numpy as np

type _Pixel = tuple[int, int]
"""(x, y)"""
type _Branch = list[_Pixel]

_TARGET_WIDTH_PX = 8  # Wider masks are downsampled: thinning takes one pass per pixel of width.
_MIN_COVERAGE_LEVEL = 100  # Out of 255: a downsampled pixel above this is foreground.
_SMOOTHING_KERNEL = np.array([1, 2, 3, 4, 3, 2, 1]) / 16
_SIMPLIFICATION_TOLERANCE_PX = 0.3
_RAY_STEP_PX = 0.25


def compute_polyline_length(points: np.ndarray) -> float:
    """Return the length of an (N, 2) polyline, in the unit of `points`."""
    return float(_compute_segment_lengths(points).sum())


def find_centre_lines(mask: np.ndarray) -> list[np.ndarray]:
    """Return one (N, 2) polyline per branch of an (H, W) boolean mask; none for a disc.

    Points are (x, y) in the mask's pixels, with pixel centres at integers.
    """
    from skimage.morphology import skeletonize  # Slow to import, and most predictions skip it.

    small_mask, factor, small_width_px = _downsample_mask(mask)
    radii = cv2.distanceTransform(small_mask, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    ys, xs = np.nonzero(skeletonize(small_mask))
    skeleton = set(zip(xs.tolist(), ys.tolist(), strict=True))
    branches = _prune_spurs(skeleton, radii, small_width_px)
    degrees = _count_endpoints(branches)
    half_width_px = small_width_px * factor / 2
    lines = []
    for branch in branches:
        unpadded_points = np.array(branch, float) - 1
        line = _smooth_line((unpadded_points + 0.5) * factor - 0.5)
        for x, y in (branch[0], branch[-1]):
            if degrees[x, y] == 1:
                line = _extend_line_start(line, max(radii[y, x] * factor, half_width_px), mask)
            line = line[::-1]
        lines.append(_simplify_line(line))
    return lines


def _compute_segment_lengths(points: np.ndarray) -> np.ndarray:
    return np.hypot(*np.diff(points, axis=0).T)


def _downsample_mask(mask: np.ndarray) -> tuple[np.ndarray, int, float]:
    """Fill small holes, downsample to about `_TARGET_WIDTH_PX` wide, and pad by one pixel.

    Return that uint8 mask, the downsampling factor, and the mean width in downsampled pixels.
    """
    pixels = mask.astype(np.uint8)
    contours, _ = cv2.findContours(pixels, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    # A contour runs through pixel centres, so it is 4 px shorter than the boundary.
    perimeter_px = sum(cv2.arcLength(contour, True) + 4 for contour in contours)
    width_px = 2 * np.count_nonzero(mask) / perimeter_px
    for contour in contours:
        # Holes have a positive oriented area. A small one would split the skeleton in two.
        if 0 < cv2.contourArea(contour, oriented=True) < 2 * width_px**2:
            cv2.fillPoly(pixels, [contour], 1)
    factor = max(1, round(width_px / _TARGET_WIDTH_PX))
    pixels = np.pad(pixels * np.uint8(255), [(0, -side % factor) for side in mask.shape])
    size = (pixels.shape[1] // factor, pixels.shape[0] // factor)
    small_mask = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA) > _MIN_COVERAGE_LEVEL
    return np.pad(small_mask, 1).view(np.uint8), factor, width_px / factor


def _find_neighbours(pixel: _Pixel, skeleton: set[_Pixel]) -> list[_Pixel]:
    """Return the m-adjacent pixels, so that a corner is not a junction.

    A diagonal neighbour is included only if no 4-neighbour connects to it.
    """
    x, y = pixel
    edge_neighbours = ((x - 1, y), (x + 1, y), (x, y - 1), (x, y + 1))
    neighbours = [neighbour for neighbour in edge_neighbours if neighbour in skeleton]
    for u, v in ((x - 1, y - 1), (x + 1, y - 1), (x - 1, y + 1), (x + 1, y + 1)):
        if (u, v) in skeleton and (u, y) not in skeleton and (x, v) not in skeleton:
            neighbours.append((u, v))
    return neighbours


def _trace_branches(skeleton: set[_Pixel]) -> list[_Branch]:
    """Return the paths between tips and junctions, followed by the cycles that have neither."""
    adjacency = {pixel: _find_neighbours(pixel, skeleton) for pixel in sorted(skeleton)}
    endpoints_first = sorted(adjacency, key=lambda pixel: len(adjacency[pixel]) == 2)
    visited_edges: set[tuple[_Pixel, _Pixel]] = set()
    branches = []
    for start in endpoints_first:
        for second in adjacency[start]:
            if (start, second) in visited_edges:
                continue
            branch = [start, second]
            while len(neighbours := adjacency[branch[-1]]) == 2 and branch[-1] != start:
                branch.append(neighbours[1] if neighbours[0] == branch[-2] else neighbours[0])
            visited_edges.update(pairwise(branch), pairwise(reversed(branch)))
            branches.append(branch)
    return branches


def _count_endpoints(branches: list[_Branch]) -> Counter[_Pixel]:
    """Return the degree of each endpoint: the number of branch ends at that pixel."""
    return Counter(endpoint for branch in branches for endpoint in (branch[0], branch[-1]))


def _prune_spurs(skeleton: set[_Pixel], radii: np.ndarray, width_px: float) -> list[_Branch]:
    """Repeatedly remove the branches that protrude from the mask by less than its width.

    `radii` is the mask's distance transform. Return the remaining branches.
    """
    while True:
        branches = _trace_branches(skeleton)
        degrees = _count_endpoints(branches)
        spurs = []
        for branch in branches:
            tip, junction = sorted((branch[0], branch[-1]), key=degrees.__getitem__)
            if degrees[tip] == 1 and degrees[junction] > 2:
                tip_radius_px, junction_radius_px = radii[tip[::-1]], radii[junction[::-1]]
                protrusion_px = math.dist(tip, junction) + tip_radius_px - junction_radius_px
                limit_px = max(width_px, junction_radius_px, 2)
                if protrusion_px < limit_px and len(branch) < 3 * limit_px:
                    spurs.append(set(branch) - {junction})
        if len(spurs) == len(branches):  # Keep the two longest as the centre line.
            spurs = sorted(spurs, key=len)[:-2]
        if not spurs:
            return branches
        skeleton = skeleton.difference(*spurs)


def _smooth_line(line: np.ndarray) -> np.ndarray:
    """Low-pass filter an (N, 2) polyline. The odd reflection keeps both endpoints fixed."""
    padding = len(_SMOOTHING_KERNEL) // 2
    padded = np.pad(line, [(padding, padding), (0, 0)], "reflect", reflect_type="odd")
    return np.column_stack([np.convolve(axis, _SMOOTHING_KERNEL, "valid") for axis in padded.T])


def _simplify_line(line: np.ndarray) -> np.ndarray:
    """Apply Douglas-Peucker simplification, unless the polyline is closed."""
    if (line[0] == line[-1]).all():
        return line
    vertices = cv2.approxPolyDP(line.astype(np.float32), _SIMPLIFICATION_TOLERANCE_PX, False)
    return vertices.reshape(-1, 2).astype(float)


def _extend_line_start(line: np.ndarray, radius_px: float, mask: np.ndarray) -> np.ndarray:
    """Replace the start of `line` by a straight segment that ends on the boundary of `mask`.

    Thinning bends the skeleton towards a corner within about `radius_px` of a tip.
    """
    arc_lengths_px = np.r_[0, _compute_segment_lengths(line).cumsum()]
    trim_px = min(1.5 * radius_px, arc_lengths_px[-1] / 3)
    # The direction is that of the chord from the inner point to the base point.
    chord_px = [trim_px, trim_px + 2 * radius_px + 4]
    base_index, inner_index = np.searchsorted(arc_lengths_px, chord_px).clip(max=len(line) - 1)
    base_index = min(base_index, inner_index - 1)
    base = line[base_index]
    tip = _cast_ray(mask, base, base - line[inner_index], trim_px + 6 * radius_px + 2)
    # In a thin or sharply curved mask the ray exits early; keep the skeleton's tip then.
    if math.dist(tip, base) < trim_px:
        return line
    return np.vstack([tip, line[base_index:]])


def _cast_ray(
    mask: np.ndarray, origin: np.ndarray, direction: np.ndarray, max_distance_px: float
) -> np.ndarray:
    """Return the first (x, y) on the ray that is outside `mask`, or else the ray's last point."""
    distances_px = np.arange(0, max_distance_px, _RAY_STEP_PX)[:, None]
    points = origin + distances_px * direction / max(np.hypot(*direction), 1e-9)
    xs, ys = np.floor(points + 0.5).astype(int).T
    is_inside = (xs >= 0) & (xs < mask.shape[1]) & (ys >= 0) & (ys < mask.shape[0])
    is_inside[is_inside] = mask[ys[is_inside], xs[is_inside]]
    is_inside[-1] = False
    return points[is_inside.argmin()]
