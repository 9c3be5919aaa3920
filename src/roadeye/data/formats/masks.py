"""Label images, and the class map that every area format is read into."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from roadeye.core.errors import FileError
from roadeye.core.parallel import map_in_threads
from roadeye.data.formats.images import make_damaged_image_error, open_header, read_image_bytes
from roadeye.data.formats.soft_masks import binarise_jpeg, binarise_soft_edges, has_soft_edges

_WHITE = 0xFFFFFF
_GREY_MULTIPLIER = 0x010101

type _PaletteUsage = list[tuple[int, int, int]]
"""(pixel count, index, 0xRRGGBB colour) for each palette entry that a file uses."""


@dataclass(frozen=True)
class ClassMap:
    """`index` is (H, W); a pixel with the value i > 0 has the class `names[i - 1]`."""

    index: np.ndarray
    names: list[str]


def read_mask(path: Path, *, palette_by_colour: bool | None = None) -> ClassMap:
    """Read a mask whose classes are named by value ("90"), palette index or colour ("#54694d").

    Black, transparent and index 0 are background. `palette_by_colour` is the result of
    `has_unreliable_palette_indices` for the data set; None decides from this file alone.
    """
    image = open_header(read_image_bytes(path), path)
    is_jpeg = image.format == "JPEG"
    _load_upright(image, path)
    if is_jpeg:
        foreground = binarise_jpeg(np.asarray(image.convert("L")), path)
        return ClassMap(foreground.astype(np.uint8), ["255"] if foreground.any() else [])
    if image.mode == "P":
        if palette_by_colour is None:
            palette_by_colour = _requires_colours([_count_palette_usage(image)])
        if not palette_by_colour:
            return _build_class_map(np.asarray(image), path, are_colours=False)
    are_colours = image.mode == "P" or len(image.getbands()) > 1
    values, intensity = _read_colours(image) if are_colours else _read_grey_values(image)
    if has_soft_edges(intensity):
        values = _harden_edges(values, intensity, path, are_colours=are_colours)
    return _build_class_map(values, path, are_colours=are_colours)


def has_unreliable_palette_indices(paths: Iterable[Path]) -> bool:
    """Return whether the palette masks among `paths` must be read by colour instead of by index."""

    def read_palette_usage(path: Path) -> _PaletteUsage:
        try:
            image = open_header(read_image_bytes(path), path)
            if image.mode != "P":
                return []
            _load_upright(image, path)
        except FileError:  # `read_mask` reports it later, with the data set's other faults.
            return []
        return _count_palette_usage(image)

    return _requires_colours(list(filter(None, map_in_threads(read_palette_usage, paths))))


def _requires_colours(usages: list[_PaletteUsage]) -> bool:
    """Quantisers and PNG optimisers assign indices per file, so there only colours are classes."""
    entries = {(index, colour) for usage in usages for _, index, colour in usage}
    indices, colours = {index for index, _ in entries}, {colour for _, colour in entries}
    if len(indices) < len(entries):  # An index has two colours.
        return True
    if len(colours) < len(entries):  # A colour has two indices: in one file, they are classes.
        return all(len({colour for *_, colour in usage}) == len(usage) for usage in usages)
    dominant_entries = [max(usage)[1:] for usage in usages]
    has_moved_background = any(
        colour == 0 and index not in (0, 255) for index, colour in dominant_entries
    )
    return has_moved_background or all(map(_is_grey, colours))


def _count_palette_usage(image: Image.Image) -> _PaletteUsage:
    colours = _pack_colours(np.resize(image.getpalette() or [0], (256, 3)))
    pixel_counts = enumerate(image.histogram())
    return [(count, index, int(colours[index])) for index, count in pixel_counts if count]


def _load_upright(image: Image.Image, path: Path) -> None:
    try:
        ImageOps.exif_transpose(image, in_place=True)  # Also decodes the pixels.
    except OSError, SyntaxError, ValueError:
        raise make_damaged_image_error(path) from None


def _read_grey_values(image: Image.Image) -> tuple[np.ndarray, np.ndarray]:
    """Return the (H, W) int32 values and their uint8 intensity."""
    values = np.asarray(image).astype(np.int32)
    intensity = values >> 8 if values.max() > 255 else values
    return values, intensity.astype(np.uint8)


def _read_colours(image: Image.Image) -> tuple[np.ndarray, np.ndarray]:
    """Return the (H, W) 0xRRGGBB colours, and the uint8 brightest channel weighted by alpha."""
    rgba = np.asarray(image.convert("RGBA"))
    red, green, blue, alpha = np.moveaxis(rgba, -1, 0)
    colours = _pack_colours(rgba[..., :3])
    if not colours.any() and not alpha.all():  # Black drawn on a transparent background.
        return np.where(alpha > 0, _WHITE, 0), np.ascontiguousarray(alpha)
    brightness = np.maximum(np.maximum(red, green), blue).astype(np.uint16)
    return np.where(alpha > 0, colours, 0), (brightness * alpha // 255).astype(np.uint8)


def _harden_edges(
    values: np.ndarray, intensity: np.ndarray, path: Path, *, are_colours: bool
) -> np.ndarray:
    """Return `values` of an interpolated one-class mask as 0 and that class's value."""
    foreground, level = binarise_soft_edges(intensity, path)
    if not are_colours:
        return foreground * np.int32(level)
    is_core = intensity >= min(level, intensity.max()) / 2
    core_colours = _unpack_colours(values[is_core])
    hues = core_colours / core_colours.max(axis=1, keepdims=True)
    if np.ptp(hues, axis=0).max() > 0.25:
        fault = "an interpolated mask with several colours"
        raise FileError(path, fault, "Resize masks with nearest-neighbour interpolation")
    # Without a pixel at `level`, the class colour is the brightest pixel's at full brightness.
    class_colours = values[intensity == level]
    if not class_colours.size:
        class_colours = _pack_colours(np.rint(hues[intensity[is_core].argmax()] * 255))[None]
    distinct_colours, pixel_counts = np.unique(class_colours, return_counts=True)
    return foreground * distinct_colours[pixel_counts.argmax()]


def _build_class_map(values: np.ndarray, path: Path, *, are_colours: bool) -> ClassMap:
    is_labelled = values != 0
    class_values, class_indices = np.unique(values[is_labelled], return_inverse=True)
    if len(class_values) > 255:
        fault = f"{len(class_values)} distinct values, so it is a photograph and not a mask"
        raise FileError(path, fault, "Replace it")
    index = np.zeros(values.shape, np.uint8)
    index[is_labelled] = class_indices + 1
    format_name = _format_colour if are_colours else str
    return ClassMap(index, [format_name(int(value)) for value in class_values])


def _pack_colours(rgb: np.ndarray) -> np.ndarray:
    red, green, blue = (channel.astype(np.int32) for channel in np.moveaxis(rgb, -1, 0))
    return red << 16 | green << 8 | blue


def _unpack_colours(colours: np.ndarray) -> np.ndarray:
    return (colours[..., None] >> np.array([16, 8, 0])) & 255


def _is_grey(colour: int) -> bool:
    return colour == (colour & 255) * _GREY_MULTIPLIER


def _format_colour(colour: int) -> str:
    return str(colour & 255) if _is_grey(colour) else f"#{colour:06x}"
