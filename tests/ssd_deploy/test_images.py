import io
import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from ssd_deploy.errors import InputError
from ssd_deploy.images import image_size, load_image


@pytest.fixture(scope="module")
def colour(coins):
    return (coins * np.array([1, 0.8, 0.55])).astype(np.uint8)


def turned(suffix, **options):
    def save(path, pixels):
        exif = Image.Exif()
        exif[0x0112] = 6
        Image.fromarray(np.rot90(pixels)).save(path, exif=exif.tobytes(), **options)

    return f"turned.{suffix}", save


def converted(name, mode="RGB", **options):
    return name, lambda path, pixels: Image.fromarray(pixels).convert(mode).save(path, **options)


def deep(pixels, bits):
    return np.rint(pixels * ((2**bits - 1) / 255)).astype(np.uint16)


EXACT = [
    converted("фото é.PNG"),
    converted("a.TIFF", compression="tiff_lzw"),
    converted("a.bmp"),
    converted("a.webp", lossless=True),
    converted("alpha.png", "RGBA"),
    converted("cmyk.tif", "CMYK"),
    turned("png"),
    turned("tif"),
    turned("webp", lossless=True),
    ("16.png", lambda path, pixels: cv2.imwrite(str(path), deep(pixels, 16)[..., ::-1])),
    ("12.png", lambda path, pixels: cv2.imwrite(str(path), deep(pixels, 12)[..., ::-1])),
    ("12.tif", lambda path, pixels: tifffile.imwrite(path, deep(pixels, 12))),
    ("12-big-endian.tif", lambda path, pixels: tifffile.imwrite(path, deep(pixels, 12), byteorder=">")),
    ("12-deflate.tif", lambda path, pixels: tifffile.imwrite(path, deep(pixels, 12), compression="zlib")),
]
GREY = [
    converted("grey.png", "L"),
    converted("grey-alpha.png", "LA"),
    ("palette.png", lambda path, pixels: Image.fromarray(pixels[..., 0]).convert("P").save(path)),
    ("16.png", lambda path, pixels: Image.fromarray(deep(pixels[..., 0], 16)).save(path)),
    ("12.png", lambda path, pixels: Image.fromarray(deep(pixels[..., 0], 12)).save(path)),
    ("12.tif", lambda path, pixels: tifffile.imwrite(path, deep(pixels[..., 0], 12), byteorder=">")),
    ("float.tif", lambda path, pixels: tifffile.imwrite(path, pixels[..., 0] / np.float32(255))),
]
LOSSY = [
    converted("a.JPG", quality=95),
    converted("cmyk.jpg", "CMYK", quality=95),
    turned("jpg", quality=95),
    turned("HEIC", quality=95),
]


@pytest.mark.parametrize(
    ("name", "save", "grey"), [(*form, False) for form in EXACT] + [(*form, True) for form in GREY]
)
def test_lossless_forms_give_the_pixels_of_their_twin(name, save, grey, colour, coins, tmp_path):
    save(path := tmp_path / name, twin := coins if grey else colour)
    assert np.array_equal(load_image(path), twin)
    assert image_size(path) == (384, 303)


@pytest.mark.parametrize(("name", "save"), LOSSY)
def test_lossy_forms_give_the_count_of_their_twin(name, save, colour, counter, boxes, tmp_path):
    save(path := tmp_path / name, colour)
    assert image_size(path) == (384, 303)
    assert counter.count(path, boxes).count == pytest.approx(counter.count(colour, boxes).count, abs=0.3)


def test_arrays_and_pil_images(coins):
    for form in (Image.fromarray(coins), coins[..., 0], coins / 255, coins.astype(float), coins.astype(int)):
        assert np.array_equal(load_image(form), coins)
    with pytest.raises(InputError, match="shape"):
        load_image(coins.transpose(2, 0, 1))


def test_what_is_transparent_is_white():
    assert load_image(np.array([[[9, 9, 9, 0], [9, 9, 9, 255]]], np.uint8)).tolist() == [[[255] * 3, [9] * 3]]


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "HEIF", "TIFF"])
def test_a_truncated_file_is_named(form, colour, tmp_path):
    Image.fromarray(colour).save(whole := io.BytesIO(), form)
    (path := tmp_path / "cut").write_bytes(whole.getvalue()[: whole.tell() // 2])
    with pytest.raises(InputError, match=r"cut.*damaged"):
        load_image(path)


def test_other_files_are_named(tmp_path):
    (tmp_path / "text.jpg").write_text("not a photo")
    with pytest.raises(InputError, match="not an image"):
        load_image(tmp_path / "text.jpg")
    with pytest.raises(InputError, match="No such file"):
        load_image(tmp_path / "missing.jpg")


@pytest.mark.parametrize("side", [16_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    with pytest.raises(InputError, match="250 megapixels"):
        load_image(header + chunk(b"IDAT", b""))
