import cv2
import numpy as np
import pytest
from PIL import Image

from roadeye.core.errors import FileError
from roadeye.data.formats.masks import has_unreliable_palette_indices, read_mask
from tests.helpers import get_shared_path, make_crack_frame, make_texture, save_image

MASK = make_crack_frame(0)[1]
IS_CRACK = MASK > 0


def make_palette_image(colours, indices=IS_CRACK):
    image = Image.fromarray(indices.astype(np.uint8)).convert("P")
    image.putpalette(colours)
    return image


@pytest.mark.parametrize(
    ("pixels", "name"),
    [
        (MASK, "255"),
        (IS_CRACK.astype(np.uint8), "1"),
        (IS_CRACK, "1"),
        (IS_CRACK * np.uint16(65535), "65535"),
        (np.dstack([MASK] * 3), "255"),
        (np.dstack([MASK] * 3 + [np.full_like(MASK, 255)]), "255"),
        (np.dstack([np.full_like(MASK, 255)] * 3 + [MASK]), "255"),
        (np.dstack([MASK * 0] * 3 + [MASK]), "255"),
        (IS_CRACK[..., None] * np.array([0, 0, 12], np.uint8), "#00000c"),
        (make_palette_image([0, 0, 0, 128, 0, 0]), "1"),
        (make_palette_image([0, 0, 0, 90, 90, 90]), "90"),
        (make_palette_image([255, 0, 0, 0, 0, 0], ~IS_CRACK), "#ff0000"),
    ],
)
def test_every_pixel_format_decodes_to_the_same_foreground(tmp_path, pixels, name):
    classes = read_mask(save_image(tmp_path / "m.png", pixels))
    assert classes.names == [name]
    assert np.array_equal(classes.index, IS_CRACK)


@pytest.mark.parametrize("quality", [50, 75, 95])
@pytest.mark.parametrize("level", [90, 255])
def test_jpeg_mask_preserves_area(tmp_path, quality, level):
    classes = read_mask(save_image(tmp_path / "m.jpg", IS_CRACK * np.uint8(level), quality=quality))
    assert classes.index.sum() == pytest.approx(IS_CRACK.sum(), rel=0.03)


def test_jpeg_mask_with_two_classes_is_rejected(tmp_path):
    pixels = np.zeros((128, 128), np.uint8)
    pixels[:40], pixels[80:] = 255, 90
    with pytest.raises(FileError, match="several classes"):
        read_mask(save_image(tmp_path / "m.jpg", pixels))


def test_real_dark_coloured_mask_is_named_by_colour():
    classes = read_mask(get_shared_path("data/formats/coloured-masks/masks/APVD_01.png"))
    assert (classes.names, classes.index.sum()) == (["#54694d"], 5969)


@pytest.mark.parametrize(
    ("palette", "class_index", "expected"),
    [
        ([0, 0, 0, 255, 0, 0], 1, False),
        ([0, 0, 0, 255, 0, 0, 0, 255, 0], 2, False),
        ([0, 0, 0, 255, 0, 0, 128, 128, 128], 2, False),
        ([0, 0, 0, 0, 255, 0], 1, True),
        ([0, 0, 0, 0, 255, 0, 255, 0, 0], 2, True),
    ],
    ids=["same", "longer", "grey entry", "index with two colours", "colour with two indices"],
)
def test_palettes_are_read_by_colour_only_if_files_disagree(
    tmp_path, palette, class_index, expected
):
    paths = [
        save_image(tmp_path / "a.png", make_palette_image([0, 0, 0, 255, 0, 0])),
        save_image(tmp_path / "b.png", make_palette_image(palette, IS_CRACK * class_index)),
    ]
    assert has_unreliable_palette_indices(paths) == expected
    assert read_mask(paths[0], palette_by_colour=expected).names == ["#ff0000" if expected else "1"]


def make_interpolated_line(width_px, value=255, resampling=Image.Resampling.BILINEAR):
    """Return a (128, 160) mask resized from 2.5 times that size, and the line's true area."""
    source = cv2.line(np.zeros((320, 400), np.uint8), (20, 40), (380, 250), value, width_px)
    resized = np.asarray(Image.fromarray(source).resize((160, 128), resampling))
    return resized, np.count_nonzero(source) / 2.5**2


@pytest.mark.parametrize("resampling", ["BOX", "BILINEAR", "BICUBIC", "LANCZOS"])
@pytest.mark.parametrize(("width_px", "value"), [(2, 255), (6, 255), (40, 255), (40, 90)])
def test_interpolated_mask_preserves_area_and_value(tmp_path, resampling, width_px, value):
    pixels, area_px = make_interpolated_line(width_px, value, Image.Resampling[resampling])
    classes = read_mask(save_image(tmp_path / "m.png", pixels))
    assert classes.names == [str(value)]
    assert classes.index.sum() == pytest.approx(area_px, rel=0.08)


@pytest.mark.parametrize("width_px", [3, 30])
@pytest.mark.parametrize(
    ("make_channels", "name"),
    [
        (lambda ramp: [ramp] * 3, "255"),
        (lambda ramp: [ramp, ramp * 0, ramp * 0], "#ff0000"),
        (lambda ramp: [ramp * 0 + 255, ramp * 0, ramp * 0, ramp], "#ff0000"),
        (lambda ramp: [ramp * 0] * 3 + [ramp], "255"),
    ],
    ids=["grey", "red", "red with alpha", "black with alpha"],
)
def test_interpolated_colour_mask_has_one_class(tmp_path, width_px, make_channels, name):
    ramp, area_px = make_interpolated_line(width_px)
    classes = read_mask(save_image(tmp_path / "m.png", np.dstack(make_channels(ramp))))
    assert classes.names == [name]
    assert classes.index.sum() == pytest.approx(area_px, rel=0.05)


def test_png_converted_from_jpeg_mask_preserves_area(tmp_path):
    jpeg = Image.open(save_image(tmp_path / "m.jpg", MASK, quality=90))
    classes = read_mask(save_image(tmp_path / "m.png", np.asarray(jpeg)))
    assert classes.names == ["255"]
    assert classes.index.sum() == pytest.approx(IS_CRACK.sum(), rel=0.03)


@pytest.mark.parametrize("width_px", [4, 30])
def test_interpolated_mask_with_two_classes_is_rejected(tmp_path, width_px):
    lower_class = make_interpolated_line(width_px, 90)[0]
    pixels = np.maximum(lower_class, make_interpolated_line(30, 210)[0][::-1])
    with pytest.raises(FileError, match=r"several classes.*nearest-neighbour"):
        read_mask(save_image(tmp_path / "m.png", pixels))


def test_touching_hairline_classes_are_not_treated_as_soft_edges(tmp_path):
    pixels = np.zeros((128, 160), np.uint8)
    pixels[20:60, 20:140] = 120
    pixels[40, 10:150], pixels[10:100, 80], pixels[60, 20:140] = 30, 90, 60
    assert read_mask(save_image(tmp_path / "m.png", pixels)).names == ["30", "60", "90", "120"]


def test_grey_photograph_is_rejected_as_mask(tmp_path):
    with pytest.raises(FileError, match="photograph"):
        read_mask(save_image(tmp_path / "m.png", cv2.GaussianBlur(make_texture(0), (0, 0), 1)))
