import numpy as np
import pytest
from PIL import Image

from daod import DaodError
from daod.data.images import image_size, read_image

GREY = np.linspace(0, 255, 6 * 8).astype(np.uint8).reshape(6, 8)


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
