import struct
import zlib

import imagecodecs
import numpy as np
import OpenEXR
import pytest
import tifffile
import torch
from helpers import orientation, save, texture
from PIL import Image, ImageOps

from gapkit.augment.camera.camera import Camera
from gapkit.augment.camera.pipeline import apply_camera
from gapkit.errors import BadFile
from gapkit.formats.images.reading import read_image, upright_size

COLOUR = (0.5, 0.18, 0.02)


def shown(path):
    return apply_camera(read_image(path), Camera(), "", torch.device("cpu"))


def planes(names, colour=COLOUR, dtype="f"):
    return {n: np.full((6, 8), value, dtype) for n, value in zip(names, colour, strict=True)}


@pytest.mark.parametrize("suffix", ["png", "tif", "webp", "bmp"])
def test_lossless_formats_read_exactly(tmp_path, suffix):
    path = save(tmp_path / f"a.{suffix}", texture(), lossless=True)
    assert np.array_equal(read_image(path), texture())


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("L", "png"), ("L", "jpg"), ("P", "png"), ("RGBA", "png"), ("LA", "png"), ("CMYK", "jpg"),
     ("CMYK", "tif"), ("RGBA", "webp"), ("1", "png")],
)  # fmt: skip
def test_every_mode_gives_its_colour(tmp_path, mode, suffix):
    colour = {"L": (102,) * 3, "LA": (102,) * 3, "1": (255,) * 3}.get(mode, (204, 102, 51))
    path = save(tmp_path / f"a.{suffix}", Image.new("RGB", (16, 16), colour).convert(mode))
    assert np.abs(read_image(path).astype(int) - colour).max() <= 3


def test_what_is_transparent_lies_on_black(tmp_path):
    path = save(tmp_path / "a.png", Image.new("RGBA", (4, 4), (200, 100, 50, 51)))
    assert read_image(path)[0, 0].tolist() == [40, 20, 10]


@pytest.mark.parametrize("kind", ["grey png", "png", "grey tif", "lzw tif", "planar tif"])
def test_sixteen_bits_are_kept(tmp_path, kind):
    values = texture().astype(np.uint16) * 257 + 5
    values = np.ascontiguousarray(values[..., 0]) if "grey" in kind else values
    path = tmp_path / f"a.{kind[-3:]}"
    if "png" in kind:
        save(path, bytes(imagecodecs.png_encode(values)))
    elif "planar" in kind:
        tifffile.imwrite(path, np.moveaxis(values, 2, 0), photometric="rgb", planarconfig=2)
    else:
        tifffile.imwrite(path, values, compression="lzw")
    assert (read_image(path) == np.atleast_3d(values)).all()
    assert (shown(path) == np.atleast_3d(values // 257)).all()


@pytest.mark.parametrize(
    ("values", "options"),
    [
        ((52428, 26214, 13107, 900), {"photometric": "rgb", "extrasamples": ["unspecified"]}),
        ((13107, 39321, 52428, 0), {"photometric": "separated"}),
        ((3276, 1638, 819), {"photometric": "rgb", "bitspersample": 12}),
    ],
    ids=["near infrared", "cmyk", "12 bits"],
)
def test_deep_tiffs_of_other_kinds(tmp_path, values, options):
    tifffile.imwrite(tmp_path / "a.tif", np.full((6, 8, len(values)), values, "u2"), **options)
    assert shown(tmp_path / "a.tif")[0, 0].tolist() == [204, 102, 51]


def test_a_float_tiff_is_linear_light(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.full((6, 8, 3), COLOUR, "f"), photometric="rgb")
    assert shown(tmp_path / "a.tif")[0, 0].tolist() == [188, 118, 39]


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("turn", range(1, 9))
def test_exif_orientation_is_applied_once(tmp_path, suffix, turn):
    path = save(tmp_path / f"a.{suffix}", texture(), exif=orientation(turn))
    with Image.open(path) as image:
        expected = ImageOps.exif_transpose(image).convert("RGB")
    assert np.abs(read_image(path).astype(int) - np.asarray(expected)).max() <= 2
    assert upright_size(path) == expected.size == ((32, 48) if turn > 4 else (48, 32))


def test_a_large_jpeg_decoded_small_keeps_its_detail(tmp_path):
    path = save(tmp_path / "a.jpg", Image.fromarray(texture(100, 75)).resize((1600, 1200)))
    slow = np.asarray(Image.open(path).resize((100, 75), Image.BICUBIC)).astype(float)
    quick = read_image(path, 100)
    assert np.diff(quick.astype(float)).std() == pytest.approx(np.diff(slow).std(), rel=0.03)
    assert np.abs(quick - slow).mean() < 1.5


@pytest.mark.parametrize(
    "names",
    ["R G B", "red green blue", "r g b", "sun_red sun_green sun_blue",
     "ViewLayer.Combined.R ViewLayer.Combined.G ViewLayer.Combined.B"],
)  # fmt: skip
@pytest.mark.parametrize("dtype", ["f", "e"])
def test_exr_channels_under_their_usual_names(tmp_path, names, dtype):
    path = save(tmp_path / "a.exr", planes(names.split(), dtype=dtype))
    assert shown(path)[0, 0].tolist() == [188, 118, 39]


def test_exr_layers_and_parts_give_the_render_not_a_pass(tmp_path):
    albedo = planes([f"ViewLayer.Alpha Over.{band}" for band in "RGB"], (1, 1, 1))
    combined = planes([f"ViewLayer.Combined.{band}" for band in "RGB"])
    normal = planes([f"ViewLayer.Normal.{axis}" for axis in "XYZ"], (0, 1, 0))
    layered = save(tmp_path / "layers.exr", albedo | combined | normal)
    parts = [OpenEXR.Part({}, one, f"part{n}") for n, one in enumerate([normal, albedo, combined])]
    OpenEXR.File(parts).write(str(tmp_path / "parts.exr"))
    for path in (layered, tmp_path / "parts.exr"):
        assert shown(path)[0, 0].tolist() == [188, 118, 39]


def test_exr_with_other_bands_names_them(tmp_path):
    with pytest.raises(BadFile, match="NIR"):
        read_image(save(tmp_path / "a.exr", planes(["NIR", "PAR", "LW"])))


def test_exr_stays_unclipped_and_finite(tmp_path):
    light = np.full((32, 32, 3), 40, "f")
    light[0, :4, 0] = np.nan, np.inf, -np.inf, -3
    path = save(tmp_path / "a.exr", light)
    assert read_image(path)[0, :5, 0].tolist() == [0, 40, 0, 0, 40]
    assert read_image(path, 16)[8, 8] == pytest.approx([40] * 3)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "exr"])
@pytest.mark.parametrize("kept", [0, 0.02, 0.6, 0.95])
def test_a_truncated_file_is_named(tmp_path, suffix, kept):
    content = save(tmp_path / f"a.{suffix}", texture(200, 200)).read_bytes()
    with pytest.raises(BadFile, match=f"cut.{suffix}"):
        read_image(save(tmp_path / f"cut.{suffix}", content[: int(len(content) * kept)]))


@pytest.mark.parametrize("suffix", ["jpg", "png", "exr"])
def test_a_hole_in_the_middle_is_noticed(tmp_path, suffix):
    content = save(tmp_path / f"a.{suffix}", texture(200, 200)).read_bytes()
    third = len(content) // 3
    with pytest.raises(BadFile):
        read_image(save(tmp_path / f"b.{suffix}", content[:third] + content[2 * third :]))


def test_a_jpeg_that_its_camera_padded_is_whole(tmp_path):
    path = save(tmp_path / "a.jpg")
    padded = save(tmp_path / "b.jpg", path.read_bytes()[:-2] + bytes(300) + b"\xff\xd9" + bytes(9))
    assert np.array_equal(read_image(padded), read_image(path))


@pytest.mark.parametrize("side", [13_000, 60_000])
def test_an_oversized_image_is_refused_from_its_header(tmp_path, side):
    content = bytearray(save(tmp_path / "a.png").read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(BadFile, match="limit of 160 megapixels"):
        read_image(save(tmp_path / "big.png", bytes(content)))


def test_the_exr_examples(shared):
    pictures = {path.stem: read_image(path) for path in (shared / "data/formats/exr").iterdir()}
    assert len(pictures) == 10
    assert all(np.isfinite(picture).all() and picture.mean() > 0 for picture in pictures.values())
    for name in ("XYZ", "Rec709_YC"):
        assert np.abs(pictures[name] - pictures["Rec709"]).mean() < 0.01
    assert pictures["t07"].shape == (371, 481, 3)
    assert np.array_equal(pictures["t07"][40:340, 40:440], pictures["t01"])


def test_the_exif_examples(shared):
    first, *rest = (read_image(p, 64) for p in sorted((shared / "data/formats/exif").iterdir()))
    assert len(rest) == 3
    assert all(np.abs(first.astype(int) - other).mean() < 2 for other in rest)


@pytest.mark.parametrize("suffix", ["png", "exr"])
def test_a_large_image_shrinks_as_pillow_shrinks_it(tmp_path, suffix):
    whole = texture(1700, 1203)
    if suffix == "png":
        expected = np.asarray(Image.fromarray(whole).resize((100, 71), Image.Resampling.BICUBIC))
        path = save(tmp_path / "a.png", whole, compress_level=0)
    else:
        planes = [Image.fromarray(plane) for plane in np.moveaxis(whole, 2, 0).astype("f")]
        expected = np.dstack([one.resize((100, 71), Image.Resampling.HAMMING) for one in planes])
        halves = dict(zip("RGB", np.moveaxis(whole, 2, 0).astype("f2"), strict=True))
        path = save(tmp_path / "a.exr", halves, compression=OpenEXR.NO_COMPRESSION)
    errors = np.abs(read_image(path, 100).astype(float) - expected)
    assert errors.max() <= 1 and errors.mean() < 0.01
