"""Decoding and encoding frames: 8-bit grey or RGB arrays, with the EXIF orientation applied."""

import io
import warnings
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from roadeye.core.errors import FileError, RoadeyeError
from roadeye.data.formats.jpeg import decode_jpeg

MAX_PIXELS = 64_000_000
MAX_SIDE_PX = 32_000  # OpenCV's remap stops at 32,767.
MAX_IMAGE_BYTES = 512 * 2**20

_READ_REMEDIES = {
    FileNotFoundError: "Restore the file",
    PermissionError: "Give this user permission to read it",
    IsADirectoryError: "Give the path of an image file",
}
_BIT_DEPTHS = (8, 10, 12, 14, 16)
_PEAK_QUANTILE = 0.99  # Excludes hot pixels, and a defective row or column.

Size = tuple[int, int]
"""(width, height) in pixels."""

ImageLike = np.ndarray | Image.Image | str | Path

# `check_size` applies a lower limit than Pillow's.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)


def get_size(image: np.ndarray) -> Size:
    """Return the (width, height) of an (H, W) or (H, W, C) array."""
    return image.shape[1], image.shape[0]


def check_size(size: Size, source: str | Path) -> None:
    """Raise `FileError` for `source` if `size` exceeds `MAX_PIXELS` or `MAX_SIDE_PX`."""
    if size[0] * size[1] > MAX_PIXELS or max(size) > MAX_SIDE_PX:
        raise _make_size_limit_error(source)


def _make_size_limit_error(source: str | Path) -> FileError:
    fault = f"over the limit of {MAX_PIXELS:,} pixels or {MAX_SIDE_PX:,} on a side"
    return FileError(source, fault, "Cut it into smaller frames")


def make_damaged_image_error(source: str | Path) -> FileError:
    """Return the error for an image file that cannot be decoded."""
    return FileError(source, "empty, truncated or not an image", "Copy it again, or remove it")


def read_image_bytes(path: Path) -> bytes:
    """Return the content of an image file of at most `MAX_IMAGE_BYTES`, or raise `FileError`."""
    try:
        if path.stat().st_size > MAX_IMAGE_BYTES:
            fault = f"larger than the limit of {MAX_IMAGE_BYTES // 2**20} MB"
            raise FileError(path, fault, "Cut it into smaller frames")
        return path.read_bytes()
    except OSError as error:
        remedy = _READ_REMEDIES.get(type(error), "Check the disk or the network share")
        raise FileError(path, str(error.strerror).lower(), remedy) from None


def open_header(content: bytes, source: str | Path) -> Image.Image:
    """Parse the header only, so that an oversized image is refused before it is allocated."""
    try:
        header = Image.open(io.BytesIO(content), formats=["JPEG", "PNG", "BMP", "TIFF", "WEBP"])
    except Image.DecompressionBombError:
        raise _make_size_limit_error(source) from None
    except OSError, ValueError:
        raise make_damaged_image_error(source) from None
    check_size(header.size, source)
    return header


def decode_pixels(content: bytes, source: str | Path, *, colour: bool) -> np.ndarray:
    """Return (H, W) or (H, W, 3) RGB pixels in the file's own data type.

    Without `colour`, only the luma channel of a JPEG is decoded.
    """
    header = open_header(content, source)
    luma_only = not colour and header.format == "JPEG" and header.mode != "CMYK"
    if header.format in ("JPEG", "MPO"):
        pixels = decode_jpeg(content, header, source, luma_only=luma_only)
        if pixels is not None:
            return pixels
    flags = cv2.IMREAD_GRAYSCALE if luma_only else cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
    pixels = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    if pixels is None:
        raise make_damaged_image_error(source)
    if pixels.ndim == 2:
        return pixels
    # cvtColor is faster than a reversed view, but supports few data types.
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB) if pixels.itemsize == 1 else pixels[..., 2::-1]


def decode_image(
    content: bytes, source: str | Path, *, colour: bool, min_bit_depth: int = 0
) -> np.ndarray:
    """Return (H, W, 3) RGB if `colour`, else (H, W) grey, in uint8. Errors name `source`.

    `min_bit_depth` is the bit depth that other frames of the same camera have shown.
    """
    pixels = decode_pixels(content, source, colour=colour)
    return convert_to_frame(_convert_to_uint8(pixels, min_bit_depth), colour=colour)


def read_image(path: Path, *, colour: bool, min_bit_depth: int = 0) -> np.ndarray:
    """Read the file at `path` as `decode_image` does."""
    return decode_image(read_image_bytes(path), path, colour=colour, min_bit_depth=min_bit_depth)


def convert_to_frame(image: ImageLike, *, colour: bool) -> np.ndarray:
    """Convert a path, a Pillow image, or a grey, RGB or RGBA array to RGB or grey uint8."""
    if isinstance(image, str | Path):
        return read_image(Path(image), colour=colour)
    if isinstance(image, Image.Image):
        is_grey = image.mode in ("L", "F") or image.mode.startswith("I")
        image = np.asarray(image if is_grey else image.convert("RGB"))
    pixels = np.asarray(image)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    is_image = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (3, 4))
    if not is_image or pixels.size == 0:
        raise RoadeyeError(f"Expected an (H, W), (H, W, 3) or (H, W, 4) image, got {pixels.shape}.")
    check_size(get_size(pixels), "the image")
    pixels = _convert_to_uint8(pixels if pixels.ndim == 2 else pixels[..., :3])
    if colour == (pixels.ndim == 3):
        return np.ascontiguousarray(pixels)
    return cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB if colour else cv2.COLOR_RGB2GRAY)


def estimate_bit_depth(pixels: np.ndarray) -> int:
    """Return the smallest usual bit depth that holds 99% of the values; 0 for floats in [0, 1].

    A 16-bit file does not record how many bits the camera uses.
    """
    peak = np.quantile(np.nan_to_num(pixels[::3, ::3].astype(np.float32)), _PEAK_QUANTILE)
    if pixels.dtype.kind in "fb" and peak <= 1:
        return 0
    return next((depth for depth in _BIT_DEPTHS if peak < 2**depth), _BIT_DEPTHS[-1])


def _convert_to_uint8(pixels: np.ndarray, min_bit_depth: int = 0) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return pixels
    bit_depth = max(min_bit_depth, estimate_bit_depth(pixels))
    pixels = np.nan_to_num(pixels)
    if bit_depth == 0:
        return (pixels.clip(0, 1) * 255.0).round().astype(np.uint8)
    clipped = pixels.astype(np.float32).clip(0, 2**bit_depth - 1).astype(np.uint16)
    return (clipped >> (bit_depth - 8)).astype(np.uint8)


def encode_image(pixels: np.ndarray, suffix: str) -> bytes:
    """Return a grey or RGB array as the content of a file with `suffix`, ".png" or ".jpg"."""
    if pixels.ndim == 3:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    options = [cv2.IMWRITE_JPEG_QUALITY, 88] if suffix == ".jpg" else []
    return cv2.imencode(suffix, pixels, options)[1].tobytes()


def shrink_image(pixels: np.ndarray, longest_side_px: int) -> np.ndarray:
    """Downscale `pixels` until no side exceeds `longest_side_px`, keeping the aspect ratio."""
    scale = min(1.0, longest_side_px / max(pixels.shape[:2]))
    size = [max(1, round(side * scale)) for side in get_size(pixels)]
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
