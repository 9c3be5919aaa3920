"""Strict JPEG decoding. OpenCV and Pillow ignore libjpeg's warnings, and return garbled pixels."""

import re
import struct
import warnings
from pathlib import Path

import cv2
import numpy as np
import simplejpeg
from PIL import ExifTags, Image

from roadeye.core.errors import FileError

_CORRUPTION_WARNING = re.compile("Corrupt JPEG data|Premature end|Inconsistent progression")
_EXTRA_BYTES_WARNING = re.compile(r"(\d+) extraneous bytes before marker 0x(\w\w)")
_MAX_ALIGNMENT_BYTES = 8
_END_MARKER = b"\xff\xd9"

# EXIF orientation: (whether to transpose, then the code for cv2.flip).
_ORIENTATIONS = {
    2: (False, 1),
    3: (False, -1),
    4: (False, 0),
    5: (True, None),
    6: (True, 1),
    7: (True, -1),
    8: (True, 0),
}

warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # Malformed EXIF blocks.


def decode_jpeg(
    content: bytes, header: Image.Image, source: str | Path, *, luma_only: bool
) -> np.ndarray | None:
    """Return upright (H, W) grey or (H, W, 3) RGB pixels; raise `FileError` for corrupt data.

    Return None for a file that needs a more tolerant decoder: CMYK, or an irregular header.
    """
    is_grey = luma_only or header.mode == "L"
    pixels = _decode_strictly(content, source, "GRAY" if is_grey else "RGB")
    if pixels is None or header.mode == "CMYK":
        return None
    pixels = pixels[..., 0] if is_grey else pixels
    is_transposed, flip_code = _ORIENTATIONS.get(_read_orientation(header), (False, None))
    if is_transposed:
        pixels = cv2.transpose(pixels)
    return pixels if flip_code is None else cv2.flip(pixels, flip_code)


def check_jpeg(content: bytes, source: str | Path) -> None:
    """Raise `FileError` if the compressed data is corrupt. It decodes at the smallest scale."""
    _decode_strictly(content, source, "GRAY", min_side_px=1)


def _decode_strictly(
    content: bytes, source: str | Path, colour_space: str, min_side_px: int = 0
) -> np.ndarray | None:
    try:
        return simplejpeg.decode_jpeg(
            content, colour_space, min_height=min_side_px, min_width=min_side_px, strict=True
        )
    except ValueError as error:
        if _indicates_corruption(str(error), content):
            fault = f"damaged or truncated ({error})"
            raise FileError(source, fault, "Copy it again, or remove it") from None
        return None


def _indicates_corruption(message: str, content: bytes) -> bool:
    """Some cameras pad their data. Other surplus bytes mean that decoding lost synchronisation."""
    extra_bytes = _EXTRA_BYTES_WARNING.search(message)
    if not extra_bytes:
        return bool(_CORRUPTION_WARNING.search(message))
    byte_count, marker = int(extra_bytes[1]), int(extra_bytes[2], 16)
    follows_scan_data = 0xD0 <= marker <= 0xD9  # A restart marker, or the end of the image.
    is_zero_padding = marker == _END_MARKER[1] and bytes(byte_count) + _END_MARKER in content
    return follows_scan_data and byte_count > _MAX_ALIGNMENT_BYTES and not is_zero_padding


def _read_orientation(header: Image.Image) -> int:
    exif = Image.Exif()  # `header.getexif` would also read XMP, which labelme ignores.
    try:
        exif.load(header.info.get("exif", b""))
        return exif.get(ExifTags.Base.Orientation, 1)
    except SyntaxError, ValueError, struct.error:
        return 1
