"""Converting the timestamps of a video's packets to frame numbers."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

HIDDEN = -1
"""The number of a packet that players do not show."""

_WINDOW_RADIUS = 10
_MIN_GAP_RATIO = 1.75


def number_packets(
    pts: np.ndarray, dts: np.ndarray, is_keyframe: np.ndarray, is_discarded: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return each packet's frame number, and the median frame interval in the timestamps' unit.

    The arguments are (N,) in decoding order; an unknown timestamp is NaN. Numbers start at 0 and
    skip the frames that were dropped. Discarded packets, and those that precede the first
    keyframe, are `HIDDEN`. Where `dts` decreases, another recording begins and numbering continues.
    """
    indices = np.arange(len(pts))
    if np.isnan(pts).any():
        known = indices[~np.isnan(dts)]
        pts = dts = np.interp(indices, known, dts[known]) if len(known) else indices
    recordings = np.cumsum(np.diff(dts, prepend=dts[0]) < 0)
    first_keyframe = np.argmax(is_keyframe)
    is_leading = (indices < first_keyframe) | (
        (recordings == recordings[first_keyframe]) & (pts < pts[first_keyframe])
    )
    display_order = np.lexsort((pts, recordings))
    display_order = display_order[~(is_leading | is_discarded)[display_order]]
    intervals = np.diff(pts[display_order])
    intervals[np.diff(recordings[display_order]) > 0] = 0
    numbers = np.full(len(pts), HIDDEN)
    numbers[display_order] = np.cumsum(np.r_[0, count_frame_steps(intervals)])
    return numbers, float(np.median(intervals)) if len(intervals) else 0.0


def count_frame_steps(intervals: np.ndarray) -> np.ndarray:
    """Return the frame periods in each interval: 1, unless it is an outlier among its neighbours.

    A variable frame rate changes many neighbouring intervals, and so gives no gap.
    """
    steps = np.ones(len(intervals), int)
    if len(intervals) > 1:
        padded = np.pad(intervals, _WINDOW_RADIUS, "wrap" if len(intervals) < 20 else "symmetric")
        windows = sliding_window_view(padded, 2 * _WINDOW_RADIUS + 1)
        medians, upper_quartiles = np.quantile(windows, [0.5, 0.75], axis=1)
        is_gap = (intervals > _MIN_GAP_RATIO * upper_quartiles) & (medians > 0)
        steps[is_gap] = np.round(intervals[is_gap] / medians[is_gap])
    return steps
