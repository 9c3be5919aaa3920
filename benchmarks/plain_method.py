"""The sealed-crack method without any optimisation: the baseline for `roadeye predict`."""

from pathlib import Path

import cv2
import numpy as np
import torch

SCALES_PX = (15, 80, 250)


def compute_full_size_retinex(grey: np.ndarray) -> np.ndarray:
    image = grey.astype(np.float32)
    blurs = [cv2.GaussianBlur(image, (0, 0), s, borderType=cv2.BORDER_REFLECT) for s in SCALES_PX]
    return np.log1p(image) - np.mean(np.log1p(blurs), axis=0)


@torch.no_grad()
def predict_plain_mask(network: torch.nn.Module, frame: Path, mask_path: Path) -> None:
    """Full-size Gaussians, eager fp32 on rows of 256 px tiles, and a filter on upright boxes."""
    grey = cv2.imread(str(frame), cv2.IMREAD_GRAYSCALE)
    corrected = (128 + 96 * compute_full_size_retinex(grey)).clip(0, 255).astype(np.uint8)
    padded = np.pad(corrected, [(0, -side % 256) for side in corrected.shape], "reflect")
    rows = []
    for row in np.split(padded, len(padded) // 256):
        tiles = np.stack(np.hsplit(row, row.shape[1] // 256))[..., None]
        rows.append(np.hstack(network(torch.from_numpy(tiles)).numpy()))
    mask = (np.vstack(rows)[: grey.shape[0], : grey.shape[1]] > 0).astype(np.uint8)
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(mask)
    kept = (boxes[:, 4] >= 500) & (np.abs(boxes[:, 2] - boxes[:, 3]) >= 80)
    cv2.imwrite(str(mask_path), kept[labels] * mask * 255)
