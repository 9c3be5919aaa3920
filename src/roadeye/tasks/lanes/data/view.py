"""The view, which is the crop of a frame that the network receives, and its coordinates.

View coordinates are (x, y), both from 0 to 1, with y measured up from the bottom. Distances are in
reference pixels, those of CLRNet's 800x320 input, so that its constants hold at any input size.
"""

import cv2
import numpy as np

from roadeye.data.formats.images import Size
from roadeye.tasks.params import Preprocessing

# From Zheng et al. (2022). x = 1 is the last of 800 columns.
ROW_COUNT = 72
REFERENCE_WIDTH_PX, REFERENCE_HEIGHT_PX = 799, 320
ROW_YS = np.linspace(0, 1, ROW_COUNT)

# The columns of a predicted or target lane vector. The start point and the xs are in view
# coordinates, the angle is in radians / pi, and the length is in rows / (ROW_COUNT - 1).
SCORE, START_Y, START_X, ANGLE, LENGTH = range(5)
XS = slice(5, None)
LANE_VECTOR_SIZE = XS.start + ROW_COUNT


class LaneView(Preprocessing):
    """`LanePrepareParams` with every value resolved."""

    width_px: int
    height_px: int
    horizon_cut: float
    bonnet_cut: float
    max_lanes: int

    def get_row_range(self, height: int) -> tuple[int, int]:
        """Return the view's first row and exclusive end row in a frame of `height` rows."""
        top = min(round(self.horizon_cut * height), height - 1)
        return top, max(top + 1, height - round(self.bonnet_cut * height))

    def preprocess_image(self, rgb: np.ndarray) -> np.ndarray:
        """Crop and resize an (H, W, 3) uint8 frame to (`height_px`, `width_px`, 3)."""
        top, bottom = self.get_row_range(len(rgb))
        crop = rgb[top:bottom]
        # Repeated halving is a fast area filter, after which bilinear resizing does not alias.
        while crop.shape[1] >= 2 * self.width_px and len(crop) >= 2 * self.height_px:
            crop = cv2.resize(crop, (crop.shape[1] // 2, len(crop) // 2))
        return cv2.resize(crop, (self.width_px, self.height_px))

    def convert_from_source(self, points: np.ndarray, size: Size) -> np.ndarray:
        """Convert (N, 2) pixels of a frame of `size` (width, height) to view coordinates."""
        top, bottom = self.get_row_range(size[1])
        return np.column_stack([points[:, 0] / size[0], (bottom - points[:, 1]) / (bottom - top)])

    def convert_to_source(self, points: np.ndarray, size: Size) -> np.ndarray:
        """Convert (N, 2) view coordinates to pixels of a frame of `size` (width, height)."""
        top, bottom = self.get_row_range(size[1])
        return np.column_stack([points[:, 0] * size[0], bottom - points[:, 1] * (bottom - top)])
