import io
import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from ssd_deploy.errors import InputError
from ssd_deploy.images import frame_count, image_size, load_image, stack_frames
from tests.support import discs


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


def with_thumbnail(path, pixels):
    tifffile.imwrite(path, pixels, metadata=None)
    tifffile.imwrite(path, pixels[::5, ::5], metadata=None, append=True, subfiletype=1)


PLANAR = {"photometric": "rgb", "planarconfig": "separate"}
BANDS = {"photometric": "minisblack", "planarconfig": "contig"}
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
    ("planar.tif", lambda path, pixels: tifffile.imwrite(path, pixels.transpose(2, 0, 1), **PLANAR)),
    ("planar-12.tif", lambda path, pixels: tifffile.imwrite(path, deep(pixels, 12).transpose(2, 0, 1), **PLANAR)),
    ("float-rgb.tif", lambda path, pixels: tifffile.imwrite(path, pixels / np.float32(255), photometric="rgb")),
    ("three-bands.tif", lambda path, pixels: tifffile.imwrite(path, pixels, **BANDS)),
    ("infrared-as-alpha.tif", lambda path, pixels: tifffile.imwrite(path, np.dstack([pixels, pixels[..., 1]]))),
    ("infrared-as-alpha.png", lambda path, pixels: Image.fromarray(np.dstack([pixels, pixels[..., 1]])).save(path)),
    ("pyramid.tif", with_thumbnail),
    ("12-deflate.tif", lambda path, pixels: tifffile.imwrite(path, deep(pixels, 12), compression="zlib")),
]
GREY = [
    converted("grey.png", "L"),
    converted("grey-alpha.png", "LA"),
    ("palette.png", lambda path, pixels: Image.fromarray(pixels[..., 0]).convert("P").save(path)),
    ("16.png", lambda path, pixels: Image.fromarray(deep(pixels[..., 0], 16)).save(path)),
    ("12.png", lambda path, pixels: Image.fromarray(deep(pixels[..., 0], 12)).save(path)),
    ("12.tif", lambda path, pixels: tifffile.imwrite(path, deep(pixels[..., 0], 12), byteorder=">")),
    ("palette.tif", lambda path, pixels: Image.fromarray(pixels[..., 0]).convert("P").save(path)),
    ("inverted.tif", lambda path, pixels: tifffile.imwrite(path, 255 - pixels[..., 0], photometric="miniswhite")),
    ("float64.tif", lambda path, pixels: tifffile.imwrite(path, pixels[..., 0] / 255)),
    ("two-bands.tif", lambda path, pixels: tifffile.imwrite(path, pixels[..., :2], **BANDS)),
    ("two-untagged-bands.tif", lambda path, pixels: tifffile.imwrite(path, pixels[..., :2])),
    ("four-bands.tif", lambda path, pixels: tifffile.imwrite(path, pixels[..., [0] * 4], **BANDS)),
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


@pytest.mark.parametrize(("drawn", "ground"), [([9], 255), ([250], 0), ([9, 250], 128)])
def test_what_is_transparent_gets_a_ground_that_hides_nothing(drawn, ground):
    pixels = np.array([[[tone] * 3 + [255] for tone in drawn] + [[drawn[0]] * 3 + [0]]], np.uint8)
    assert load_image(pixels)[0, :, 0].tolist() == [*drawn, ground]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("form", ["PNG", "TIFF"])
def test_every_orientation_is_turned_as_pillow_turns_it(form, orientation, colour):
    picture = Image.fromarray(colour[:20, :30])
    picture.getexif()[0x0112] = orientation
    picture.save(file := io.BytesIO(), form, exif=picture.getexif())
    expected = ImageOps.exif_transpose(picture)
    assert np.array_equal(load_image(file.getvalue()), expected)
    assert np.array_equal(load_image(Image.open(file)), expected)
    assert image_size(file.getvalue()) == expected.size


@pytest.mark.parametrize(("mode", "options"), [("RGB", {"compression": "jpeg"}), ("YCbCr", {}), ("LAB", {}), ("1", {})])
def test_other_kinds_of_tiff_look_as_in_pillow(mode, options, colour):
    Image.fromarray(colour).convert(mode).save(file := io.BytesIO(), "TIFF", **options)
    expected = np.asarray(Image.fromarray(colour).convert(mode).convert("RGB"), int)
    assert np.abs(load_image(file.getvalue()) - expected).mean() < (6 if options else 0.1)


@pytest.fixture(scope="module")
def cells():
    """A micrograph in 0..1."""
    return discs(1, 9)[0][..., 0] / 230


def tiff(values, **options):
    tifffile.imwrite(file := io.BytesIO(), values, **options)
    return file.getvalue()


def spoiled(values, where, value):
    values[where] = value
    return values


def assert_shows(pixels, cells):
    """Bright cells on a dark ground, away from the edge that some tests spoil."""
    inside = np.s_[4:, 4:]
    assert np.median(pixels[inside][cells[inside] == 1]) > 170
    assert np.percentile(pixels[inside][cells[inside] < 1], 99) < 70


DEEP = {
    "hot pixel": lambda g: spoiled((g * 700).astype("u2"), (0, 0), 65535),
    "hot pixels": lambda g: spoiled((g * 700).astype("u2"), np.s_[2, ::3], 40000),
    "bright border": lambda g: spoiled((g * 700).astype("u2"), np.s_[:, :4], 65535),
    "dark border": lambda g: spoiled((7000 + g * 700).astype("u2"), np.s_[:4], 0),
    "least float": lambda g: spoiled(g.astype("f4"), np.s_[:4], np.finfo("f4").min),
    "least double": lambda g: spoiled(g.copy(), np.s_[:4], np.finfo("f8").min),
    "not a number": lambda g: spoiled(g * 40, np.s_[:4], np.nan),
    "to 3": lambda g: (g * 3).astype("f4"),
    "dim": lambda g: (g * 0.01).astype("f4"),
    "thermal": lambda g: (293 + g * 15).astype("f4"),
    "signed": lambda g: (g * 900 - 1000).astype("i2"),
    "32 bits": lambda g: (g * 3e6).astype("u4"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", DEEP)
def test_deep_data_is_mapped_by_a_robust_range(form, cells):
    assert_shows(load_image(tiff(DEEP[form](cells))), cells)
    assert_shows(load_image(DEEP[form](cells)), cells)


def test_a_stated_no_data_value_blends_into_the_ground(cells):
    holed = spoiled((cells * 700).astype("u2"), np.s_[30:34, 10:100], 9999)
    assert_shows(load_image(tiff(holed, extratags=[(42113, "s", 0, "9999")])), cells)


def test_saturated_cells_at_the_edge_are_no_border(cells):
    cut = cells[16:, 16:]
    assert (cut[0] == 1).mean() > 0.2
    assert_shows(load_image(np.where(cut == 1, 4095, cut * 300).astype("u2")), cut)


def test_one_small_cell_in_a_large_field_is_no_outlier():
    field = np.random.default_rng(0).normal(500, 5, (1000, 1000)).astype("u2")
    field[500:508, 500:508] = 900
    pixels = load_image(field)
    assert pixels[504, 504, 0] == 255 and pixels[:400].max() < 90


def test_channels_are_combined_or_chosen(cells):
    grain, other = np.random.default_rng(0).normal(100, 5, cells.shape), cells[::-1]
    file = tiff(np.stack([grain, cells * 900, other * 30000]).astype("u2"), imagej=True)
    red, green, blue = load_image(file).transpose(2, 0, 1)
    for shown, expected in ((red, cells), (green, other), (blue, cells), (load_image(file, channel=3), other)):
        assert_shows(shown, expected)
    assert load_image(file, channel=1).std() < 12, "grain stays faint"
    with pytest.raises(InputError, match="no channel 4: it has 3"):
        load_image(file, channel=4)


def test_a_channel_with_one_small_cell_is_kept_and_one_with_stray_counts_is_not():
    random = np.random.default_rng(0)
    many, one = random.normal(500, 5, (2, 800, 800))
    many[5:400, 5:400], one[600:606, 600:606] = 900, 900
    stray = random.poisson(0.02, one.shape)
    pixels = load_image(tiff(np.stack([stray, many, one]).astype("u2"), imagej=True))
    assert pixels[603, 603, 1] == pixels[9, 9, 0] == pixels[9, 9, 2] == 255


def test_too_many_channels_call_for_a_choice(cells):
    file = tiff(np.dstack([cells] * 9), **BANDS)
    with pytest.raises(InputError, match=r"9 channels.*--channel"):
        load_image(file)
    assert_shows(load_image(file, channel=9), cells)


@pytest.mark.parametrize(
    "options",
    [{"imagej": True}, {"imagej": True, "truncate": True}, {"ome": True}],
    ids=["ImageJ", "ImageJ with one page listed", "OME"],
)
def test_a_stack_has_frames_that_share_their_tones(options, cells, tmp_path):
    empty = cv2.GaussianBlur(np.random.default_rng(0).normal(0.1, 0.05, cells.shape), (0, 0), 4)
    stack = np.stack([[0 * page, page] for page in (cells, empty, cells.T)]) * 900
    (path := tmp_path / "stack.tif").write_bytes(tiff(stack.astype("u2"), metadata={"axes": "TCYX"}, **options))
    frames = dict(stack_frames(path))
    assert frame_count(path) == len(frames) == 3
    assert_shows(frames[2], cells.T)
    assert frames[1].max() < 50
    assert np.array_equal(load_image(path, frame=1), frames[1])
    with pytest.raises(InputError, match=r"stack of 3 pages.*frame"):
        load_image(path)


@pytest.mark.parametrize("name", ["pages.tif", "moving.gif", "moving.png"])
def test_pages_come_in_order_and_a_cut_is_noticed(name, tmp_path):
    sides = [20, 30, 20] if name == "pages.tif" else [20] * 3
    first, *others = (Image.new("L", (side, side), 50 * number) for number, side in enumerate(sides))
    first.save(path := tmp_path / name, save_all=True, append_images=others)
    assert [(frame, pixels[0, 0, 0]) for frame, pixels in stack_frames(path)] == [(0, 0), (1, 50), (2, 100)]
    if name == "pages.tif":
        path.write_bytes(path.read_bytes()[:1200])
        with pytest.raises(InputError, match="truncated"):
            list(stack_frames(path))


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "HEIF", "TIFF"])
def test_a_truncated_file_is_named(form, colour, tmp_path):
    Image.fromarray(colour).save(whole := io.BytesIO(), form)
    (path := tmp_path / "cut").write_bytes(whole.getvalue()[: whole.tell() // 2])
    with pytest.raises(InputError, match=r"cut.*damaged"):
        load_image(path)


def test_other_files_are_named(tmp_path):
    (tmp_path / "text.jpg").write_text("not a photo")
    with pytest.raises(InputError, match=r"text.jpg is not an image.*JPEG, PNG, TIFF"):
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
