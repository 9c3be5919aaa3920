import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from roadeye.core.errors import FileError, RoadeyeError
from roadeye.data.formats.images import convert_to_frame, read_image
from tests.helpers import make_texture, save_image

GREY = make_texture(0, (33, 47))
RGB = np.dstack([GREY] * 3)


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("grey.png", GREY),
        ("colour.PNG", RGB),
        ("alpha.png", np.dstack([RGB, np.full_like(GREY, 255)])),
        ("grey-alpha.png", np.dstack([GREY, np.full_like(GREY, 255)])),
        ("16-bit.png", GREY.astype(np.uint16) * 257),
        ("10-bit.png", GREY.astype(np.uint16) * 4),
        ("14-bit.tif", GREY.astype(np.uint16) * 64),
        ("12-bit.png", GREY.astype(np.uint16) * 16),
        ("12-bit.tif", GREY.astype(np.uint16) * 16),
        ("float.tiff", GREY.astype(np.float32) / 255),
        ("路 面;$.bmp", GREY),
    ],
)
def test_every_file_format_decodes_to_the_same_pixels(tmp_path, name, pixels):
    path = save_image(tmp_path / name, pixels)
    assert np.array_equal(read_image(path, colour=False), GREY)
    assert np.array_equal(read_image(path, colour=True), RGB)


def test_png_and_cmyk_jpeg_decode_to_rgb(tmp_path):
    red = Image.new("RGB", (32, 32), (200, 30, 30))
    for path in (
        save_image(tmp_path / "a.png", red),
        save_image(tmp_path / "a.jpg", red.convert("CMYK")),
    ):
        assert np.abs(read_image(path, colour=True).astype(int) - (200, 30, 30)).max() <= 3


@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, -1), (8, 1)])
@pytest.mark.parametrize("colour", [False, True])
def test_exif_orientation_is_applied_as_labelme_does(tmp_path, orientation, turns, colour):
    exif = Image.Exif()
    exif[0x0112] = orientation
    actual = read_image(save_image(tmp_path / "a.jpg", GREY, exif=exif, quality=100), colour=colour)
    assert np.abs(actual.astype(int) - np.rot90(RGB if colour else GREY, turns)).max() <= 3


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".bmp"])
@pytest.mark.parametrize("fraction", [0, 0.6])
def test_truncated_image_is_refused_by_name(tmp_path, suffix, fraction):
    path = save_image(tmp_path / f"cut{suffix}", make_texture(0))
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction)])
    with pytest.raises(FileError, match=r"cut.*truncated"):
        read_image(path, colour=False)


@pytest.mark.parametrize("side", [9000, 12000, 60000])
def test_oversized_image_is_refused_from_its_header(tmp_path, side):
    content = bytearray(cv2.imencode(".png", GREY)[1])
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(FileError, match="over the limit"):
        read_image(tmp_path / "a.png", colour=False)


def test_arrays_and_pillow_images_convert_to_frames():
    for image in (GREY, RGB, GREY[..., None], GREY / 255, Image.fromarray(RGB)):
        assert np.array_equal(convert_to_frame(image, colour=False), GREY)
    with pytest.raises(RoadeyeError, match=r"\(3, 47, 33\)"):
        convert_to_frame(RGB.transpose(2, 0, 1), colour=False)


@pytest.mark.parametrize("gain", [1, 16])
def test_hot_pixels_do_not_change_the_bit_depth(tmp_path, gain):
    pixels = make_texture(0).astype(np.uint16) * gain
    pixels[:3, :3] = 65535
    expected = make_texture(0)
    expected[:3, :3] = 255
    assert np.array_equal(
        read_image(save_image(tmp_path / "a.png", pixels), colour=False), expected
    )


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    "options", [{"subsampling": 0}, {"subsampling": 1}, {"subsampling": 2, "progressive": True}]
)
def test_intact_jpeg_has_the_pixels_that_opencv_decodes(tmp_path, orientation, options):
    exif = Image.Exif()
    exif[0x0112] = orientation
    rgb = np.dstack([make_texture(seed, (33, 47)) for seed in range(3)])
    path = save_image(tmp_path / "a.jpg", rgb, exif=exif, **options)
    assert np.array_equal(read_image(path, colour=True), cv2.imread(path, cv2.IMREAD_COLOR_RGB))
    assert np.array_equal(read_image(path, colour=False), cv2.imread(path, cv2.IMREAD_GRAYSCALE))


@pytest.mark.parametrize("fraction", [0.1, 0.5, 0.8])
@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_jpeg_with_a_zeroed_disk_block_is_refused(tmp_path, mode, fraction):
    path = save_image(
        tmp_path / "a.jpg", Image.fromarray(make_texture(0, (400, 400))).convert(mode)
    )
    content = bytearray(path.read_bytes())
    offset = int(len(content) * fraction)
    content[offset : offset + 4096] = bytes(4096)
    path.write_bytes(content)
    with pytest.raises(FileError, match=r"a\.jpg: damaged"):
        read_image(path, colour=False)


@pytest.mark.parametrize(
    ("marker", "replacement"),
    [
        (b"\xff\xd9", b"\xff\xd9 appended metadata"),
        (b"\xff\xd9", bytes(100) + b"\xff\xd9"),
        (b"\xff\xdb", b"stray bytes in the header\xff\xdb"),
        (b"JFIF\0\1", b"JFIF\0\3"),
        (b"\xff\xdb", b"\xff\xe1\x00\x0eExif\0\0broken\xff\xdb"),
    ],
)
def test_jpeg_with_harmless_irregularities_is_decoded(tmp_path, marker, replacement):
    path = save_image(tmp_path / "a.jpg", GREY)
    expected = read_image(path, colour=False)
    path.write_bytes(path.read_bytes().replace(marker, replacement, 1))
    assert np.array_equal(read_image(path, colour=False), expected)
