import io
import struct

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from daod import DaodError
from daod.data.images import image_note, image_size, read_image, to_rgb

GREY = np.linspace(0, 255, 6 * 8).astype(np.uint8).reshape(6, 8)
PHOTO = np.array(
    Image.fromarray(np.random.default_rng(0).integers(256, size=(12, 16, 3), dtype=np.uint8)).resize((96, 72))
)
JPEG_KINDS = [{}, {"progressive": True}, {"optimize": True, "quality": 98}, {"restart_marker_rows": 1}]


def encoded(pixels, format, **options):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, format, **options)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("mode", "suffix"), [("L", "png"), ("LA", "png"), ("RGBA", "png"), ("P", "png"), ("CMYK", "tif")]
)
def test_other_modes_become_rgb(tmp_path, mode, suffix):
    Image.fromarray(GREY).convert(mode).save(tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(read_image(tmp_path / f"a.{suffix}"), np.dstack([GREY] * 3))


@pytest.mark.parametrize(("dtype", "suffix"), [(np.uint16, "png"), (np.uint16, "tif"), (np.float32, "tif")])
def test_a_thermal_image_keeps_its_contrast(tmp_path, dtype, suffix):
    Image.fromarray(7000 + 4 * GREY.astype(dtype)).save(tmp_path / f"a.{suffix}")
    np.testing.assert_allclose(read_image(tmp_path / f"a.{suffix}"), np.dstack([GREY] * 3), atol=1)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, -1), (8, 1)])
def test_exif_rotation_is_applied(tmp_path, suffix, orientation, turns):
    exif, path = Image.Exif(), tmp_path / f"a.{suffix}"
    exif[0x0112] = orientation
    Image.fromarray(GREY).convert("RGB").save(
        path, exif=exif, **({} if suffix == "tif" else {"quality": 100})
    )
    upright = np.rot90(GREY, turns)
    assert image_size(path) == upright.shape
    np.testing.assert_allclose(read_image(path, upright.shape)[..., 0], upright, atol=6)
    if turns % 2 and suffix != "tif":  # labels with the stored size were drawn on the stored pixels
        np.testing.assert_allclose(read_image(path, GREY.shape)[..., 0], GREY, atol=6)


@pytest.mark.parametrize("side", [9000, 10_000, 60_000])
def test_a_huge_image_is_refused_from_its_header(tmp_path, side):
    (tmp_path / "a.pgm").write_text(f"P5 {side} {side} 255 ")
    with pytest.raises(DaodError, match="over 80,000,000 pixels"):
        read_image(tmp_path / "a.pgm")


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "JPEG2000", "PPM"])
def test_each_format_gives_pillows_pixels_and_half_a_file_an_error(tmp_path, format):
    content, path = encoded(PHOTO, format), tmp_path / "picture"
    path.write_bytes(content)
    np.testing.assert_allclose(read_image(path), Image.open(path).convert("RGB"), atol=1)
    assert image_size(path) == (72, 96) and image_note(path) is None
    for length in (0, 5, len(content) // 2):
        path.write_bytes(content[:length])
        with pytest.raises(DaodError, match="picture: the image cannot be decoded"):
            read_image(path)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(10))
def test_a_pil_image_is_turned_as_its_file_is(tmp_path, format, orientation):
    exif, path = Image.Exif(), tmp_path / "picture"
    exif[0x0112] = orientation
    path.write_bytes(encoded(PHOTO, format, exif=exif))
    upright = ImageOps.exif_transpose(Image.open(path))
    np.testing.assert_allclose(read_image(path), upright, atol=1)
    for image in (Image.open(path), Image.open(path).convert("RGB"), upright):
        np.testing.assert_array_equal(to_rgb(image), upright)


def test_a_fourth_band_does_not_darken_the_colours(tmp_path):
    Image.fromarray(np.dstack([PHOTO, np.full((72, 96), 100, np.uint8)])).save(tmp_path / "a.tif")
    np.testing.assert_allclose(read_image(tmp_path / "a.tif"), PHOTO, atol=2)


@pytest.mark.parametrize(
    ("dtype", "missing"),
    [
        *(("float32", value) for value in (np.nan, np.inf, -9999, -3.4e38, 1e20)),
        *(("float64", np.nan), ("int16", -32768), ("int32", -9999), ("uint16", 0), ("uint16", 65535)),
    ],
)
@given(columns=st.integers(1, 400), channels=st.sampled_from([1, 3]))
def test_missing_values_take_no_part_in_the_stretch(tmp_path, dtype, missing, columns, channels):
    levels = np.hstack([np.full((6, columns), missing), 7000 + 4.0 * GREY]).astype(dtype)
    uncompressed = [cv2.IMWRITE_TIFF_COMPRESSION, 1]
    cv2.imwrite(str(tmp_path / "a.tif"), np.dstack([levels] * channels), uncompressed)
    np.testing.assert_allclose(read_image(tmp_path / "a.tif")[:, columns:, 0], GREY, atol=1)


def test_a_stated_no_data_value_is_missing_however_near_it_is(tmp_path):
    levels = np.hstack([np.zeros((6, 3)), 100 + 4.0 * GREY]).astype(np.uint16)
    Image.fromarray(levels).save(tmp_path / "a.tif", tiffinfo={42113: "0"})
    np.testing.assert_allclose(read_image(tmp_path / "a.tif")[:, 3:, 0], GREY, atol=1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("level", [np.nan, 7.0])
def test_an_image_without_contrast_is_black(tmp_path, level):
    Image.fromarray(np.full((6, 8), level, np.float32)).save(tmp_path / "a.tif")
    assert not read_image(tmp_path / "a.tif").any()


@pytest.mark.parametrize("suffix", ["png", "tif", "ppm"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_a_deep_colour_photograph_keeps_its_tones(tmp_path, suffix, bits):
    foggy = 120 + PHOTO // 3
    cv2.imwrite(str(tmp_path / f"a.{suffix}"), foggy[..., ::-1].astype(np.uint16) << (bits - 8))
    np.testing.assert_array_equal(read_image(tmp_path / f"a.{suffix}"), foggy)


def test_deep_colour_in_separate_bands_is_refused_and_not_garbled(tmp_path):
    content = cv2.imencode(".tif", PHOTO.astype(np.uint16))[1].tobytes()
    interleaved, separate = (struct.pack("<HHIH", 284, 3, 1, value) for value in (1, 2))
    (tmp_path / "a.tif").write_bytes(content.replace(interleaved, separate))
    with pytest.raises(DaodError, match="band after band"):
        image_size(tmp_path / "a.tif")


@pytest.mark.parametrize("options", JPEG_KINDS)
@pytest.mark.parametrize("pixels", [PHOTO, np.full_like(PHOTO, 128)], ids=["photo", "grey"])
def test_a_jpeg_that_lacks_only_its_end_marker_is_read_with_a_note(tmp_path, pixels, options):
    thumbnail = encoded(GREY, "JPEG")  # has an end marker of its own
    content, path = encoded(pixels, "JPEG", comment=thumbnail, **options), tmp_path / "a.jpg"
    path.write_bytes(content + b"a camera's trailer")
    whole = read_image(path)
    assert image_note(path) is None
    for short in (content[:-1], content[:-2], content[:-2] + bytes(5000)):
        path.write_bytes(short)
        np.testing.assert_array_equal(read_image(path), whole)
        assert "end marker" in image_note(path)


@given(share=st.floats(0.05, 0.95), ending=st.sampled_from([b"", b"\xff\xd9", bytes(100_000)]))
def test_a_jpeg_that_lacks_pixels_is_an_error(tmp_path, share, ending):
    content = encoded(np.tile(PHOTO, (6, 6, 1)), "JPEG")
    (tmp_path / "a.jpg").write_bytes(content[: int(share * len(content))] + ending)
    with pytest.raises(DaodError, match="cannot be decoded"):
        read_image(tmp_path / "a.jpg")
