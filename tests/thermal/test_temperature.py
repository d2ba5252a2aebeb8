import csv
import json
import struct
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import save
from hypothesis import given
from hypothesis import strategies as st
from thermal_scenes import save_image

import gapkit
from gapkit import GapkitError
from gapkit.thermal.io.degrees import TemperatureReader
from gapkit.thermal.temperature.summaries import Histogram, statistics

SCENE = np.random.default_rng(0).uniform(-2, 35, (12, 20)).round(2).astype(np.float32)
COUNTS = ((SCENE + 273.15) * 100).round().astype(np.uint16)


def text(values=SCENE, separator=",", start="", end=""):
    return "".join(start + separator.join(f"{v:.2f}" for v in row) + f"{end}\n" for row in values)


def rows(path="out.csv"):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def save_uniform(name, celsius, size=(12, 20)):
    save_image(f"thermal/{name}.tif", np.full(size, celsius, np.float32))


NUMBERED = "".join(f"{n},{line}\n" for n, line in enumerate(text().splitlines()))
EXPORTS = {
    "plain": text().encode(),
    "windows": text().replace("\n", "\r\n").encode("utf-8-sig"),
    "decimal commas": text(separator=";", end=";").replace(".", ",").encode(),
    "quoted commas": text(separator='";"', start='"', end='"')
    .replace(".", ",")
    .replace(";", ",")
    .encode(),
    "unicode": text(separator="\t").encode("utf-16"),
    "spaces": text(separator="  ").encode(),
    "titled": f"File:,a.jpg\nEmissivity:,0.95\nUnit: °C\n\nFrame 1{text(start=',')}\n".encode(
        "cp1252"
    ),
    "padded title": f"Plot 4{',' * 19}\n{',' * 19}\n{text()}".encode(),
    "numbered": ("," + ",".join(map(str, range(20))) + "\n" + NUMBERED).encode(),
    "kelvin": text(SCENE + 273.15).encode(),
    "fahrenheit": f"Temperature [F]\n{text(SCENE * 1.8 + 32)}".encode(),
}


@pytest.mark.parametrize("export", EXPORTS)
def test_an_export_reads_the_same_however_it_was_saved(export):
    Path("a.CSV").write_bytes(EXPORTS[export])
    assert TemperatureReader().read(Path("a.CSV")).celsius == pytest.approx(SCENE, abs=0.01)


@pytest.mark.parametrize(
    ("name", "values", "options"),
    [
        ("a.tif", SCENE, {}),
        ("a.tif", SCENE + 273.15, {}),
        ("a.tif", SCENE * 1.8 + 32, {"unit": "°F"}),
        ("a.tif", COUNTS, {"scale": 0.01}),
        ("a.png", COUNTS, {"scale": 0.01, "offset": -273.15}),
        ("a.png", COUNTS, {"calibration": "targets.csv"}),
        ("a.png", COUNTS, {"calibration": "places.csv"}),
    ],
)
def test_every_kind_of_file_gives_the_same_degrees(name, values, options):
    save_image(f"thermal/{name}", values)
    save(
        "targets.csv", "Target;Counts;Temp\n;DN;K\nice;27 315;273,15\nbath;31315;313,15\nlost;n/a;1"
    )
    save("places.csv", f"frame,x,y,radius,temp_c\na,0,0,0,{SCENE[0, 0]}\na,1,0,0,{SCENE[0, 1]}")
    [row] = gapkit.temperature("thermal", "out.csv", **options).frames
    expected = {"mean_c": SCENE.mean(), "std_c": SCENE.std(), "p95_c": np.percentile(SCENE, 95)}
    assert {key: row[key] for key in expected} == pytest.approx(expected, abs=0.01)
    assert (rows()[0]["class"], rows()[0]["pixels"]) == ("all", "240")


@pytest.mark.parametrize(
    ("name", "values", "options", "cause"),
    [
        ("a.png", (SCENE + 2).astype(np.uint8), {"scale": 1}, "plain picture"),
        ("a.jpg", np.zeros((9, 9, 3), np.uint8), {"unit": "C"}, "plain picture"),
        ("a.png", COUNTS // 100, {}, "counts"),
        ("a.tif", COUNTS // 100, {"unit": "kelvin"}, "counts"),
        ("a.tif", (SCENE * 3).round() + 6, {}, "counts"),
        ("a.csv", text(COUNTS // 3000 + 8000), {}, "counts"),
        ("a.tif", (SCENE + 2) / 40, {}, "look like a picture"),
        ("a.tif", SCENE + 273.15, {"unit": "celsius"}, "implausible"),
        ("a.tif", SCENE, {"unit": "kelvin"}, "implausible"),
        ("a.tif", SCENE + 60, {}, "Celsius or Fahrenheit"),
        ("a.png", COUNTS, {"scale": 0.04}, "no temperature"),
        ("a.csv", text().replace("-0.48", "(0.48)"), {}, "line 1: '.0.48.' is not a number"),
        ("a.csv", text()[:-30], {}, "line 12"),
        ("a.csv", f"Frame 1{text(start=',')}Frame 2{text(start=',')}", {}, "second frame"),
        ("a.csv", "time,wet,dry\n1,20.5,30\n2,21,31", {}, "a table with headings"),
    ],
)
def test_values_that_may_not_be_degrees_are_refused(name, values, options, cause):
    (save if isinstance(values, str) else save_image)(f"thermal/{name}", values)
    with pytest.raises(GapkitError, match=f"{name}: .*{cause}"):
        gapkit.temperature("thermal", "out.csv", **options)
    assert [path.name for path in Path().iterdir()] == ["thermal"]


@pytest.mark.parametrize("fill", [0, np.nan, -9999, -3.4e38, 999])
def test_the_fill_around_a_map_is_not_a_temperature(fill):
    filled = np.pad(SCENE + 273.15, 20, constant_values=fill)
    tifffile.imwrite("a.tif", filled, extratags=[(42113, "s", 0, "999", True)])
    [row] = gapkit.temperature("a.tif", "out.csv").frames
    assert (row["pixels"], row["mean_c"]) == pytest.approx((240, SCENE.mean()), abs=0.01)


@pytest.mark.parametrize("paint", [1, 255, (255, 255, 255)])
def test_mixed_pixels_are_left_out(paint):
    save_image("thermal/a.tif", np.tile(np.float32([20] * 9 + [25, 35] + [40] * 9), (12, 1)))
    mask = np.zeros((12, 20, *np.shape(paint)), np.uint8)
    mask[:, :10] = paint
    save_image("masks/a_mask.png", mask)
    ground, plant = gapkit.temperature("thermal", "out.csv", masks="masks", wet=18, dry=28).frames
    assert [plant[key] for key in ("class", "pixels", "mean_c", "cwsi")] == ["plant", 108, 20, 0.2]
    assert ground["mean_c"] == 40 and "cwsi" not in ground
    _, uneroded = gapkit.temperature("thermal", "out.csv", masks="masks", edge=0).frames
    assert uneroded["pixels"] == 120


def test_a_mask_of_the_photograph_is_not_taken_for_one_of_the_thermal_frame():
    save_image("thermal/a.tif", SCENE)
    save_image("masks/a.png", np.eye(48, 80, dtype=np.uint8))
    with pytest.raises(GapkitError, match=r"80x48 but it is 20x12; .* thermal align"):
        gapkit.temperature("thermal", "out.csv", masks="masks")


def test_plots_pool_their_pixels_and_references_follow_the_time(run):
    for name, celsius, size in [
        ("12-00-00", 20.5, 10),
        ("12-30-00", 30.5, 30),
        ("18-00-00", 25.5, 10),
    ]:
        save_uniform(f"2025-07-13_{name}", celsius, (size, 10))
    save_uniform("2025-07-13_12-45-00", 22.5)
    save(
        "plots.csv",
        "Trial\nFile;Plot\n2025-07-13_12-00-00.TIF;a 1\n2025-07-13_12-30-00;A 1\n"
        "2025-07-13_18-00-00;b",
    )
    save("pads.csv", "Time,T wet (°C),T dry (K)\n12:00,18,301.15\n1:00 PM,22,313.15")
    code, _, stderr = run(
        *("thermal", "temperature", "thermal", "--out", "out.csv"),
        *("--metadata", "plots.csv", "--references", "pads.csv"),
    )
    assert not code and "1 frames are in no plot" in stderr and "1 frames get no stress" in stderr
    assert [row["cwsi"] for row in rows()] == ["0.25", "0.75", "0.0938", ""]
    first, second = rows("out-plots.csv")
    cells = [first[key] for key in ("Plot", "frames", "mean_c", "median_c", "cwsi")]
    assert cells == ["a 1", "2", "28.0", "30.5", "0.625"]
    assert second["pixels"] == "100"


def test_a_calibration_is_interpolated_between_its_frames():
    for n in range(3):
        save_image(f"thermal/{n}.png", COUNTS + 100 * n)
    save("targets.csv", "frame,counts,celsius\n0,27315,0\n0,31315,40\n2,27515,0\n2,31515,40")
    read = gapkit.temperature("thermal", "out.csv", calibration="targets.csv").frames
    assert [row["mean_c"] for row in read] == pytest.approx([SCENE.mean()] * 3, abs=0.01)
    save("targets.csv", "counts,celsius\n27315,40\n31315,0")
    with pytest.raises(GapkitError, match="swapped"):
        gapkit.temperature("thermal", "out.csv", calibration="targets.csv")


def test_only_its_own_unedited_table_is_replaced():
    save_uniform("a", 20.5)
    gapkit.temperature("thermal", "out.csv")
    save_uniform("b", 21.5)
    assert len(gapkit.temperature("thermal", "out.csv").frames) == 2
    save("out.csv", "my notes")
    for out, cause in (("out.csv", "was edited"), ("thermal/out.csv", "inside the input")):
        with pytest.raises(GapkitError, match=cause):
            gapkit.temperature("thermal", out)
    assert Path("out.csv").read_text() == "my notes"


def test_an_interrupted_run_reads_only_what_is_left(monkeypatch):
    for n in range(3):
        save_uniform(str(n), 20.5 + n)
    read, asked = TemperatureReader.read, []

    def failing(self, path, calibration):
        asked.append(path.stem)
        if asked == ["0", "1", "2"]:
            raise KeyboardInterrupt
        return read(self, path, calibration)

    monkeypatch.setenv("GAPKIT_WORKERS", "1")
    monkeypatch.setattr(TemperatureReader, "read", failing)
    with pytest.raises(KeyboardInterrupt):
        gapkit.temperature("thermal", "out.csv")
    resumed = gapkit.temperature("thermal", "out.csv")
    assert [row["mean_c"] for row in resumed.frames] == [20.5, 21.5, 22.5]
    assert asked == ["0", "1", "2", "2"]


@given(st.lists(st.lists(st.integers(-500, 6000), min_size=1), min_size=1, max_size=4))
def test_pooled_histograms_give_the_statistics_of_all_the_pixels(frames):
    pooled = Histogram.pooled(
        [Histogram.of(np.divide(frame, 100)) for frame in frames]
    ).statistics()
    assert pooled == pytest.approx(statistics(np.concatenate(frames) / 100), abs=2e-3)


def test_real_files_agree_with_what_their_makers_published(shared):
    def read(name):
        return TemperatureReader().read(shared / "data/thermal_radiometric" / name).celsius

    assert np.abs(read("test_image.jpg") - read("test_image.csv")).max() < 0.01
    assert read("IR_2412.jpg")[:5, 0] == pytest.approx([23.7, 23.6, 23.6, 23.6, 23.7], abs=0.05)
    assert read("ExampleImage_Trad_pm.tif").mean() == pytest.approx(309.82 - 273.15, abs=0.01)
    swapped = read("plant_image (1).jpg")
    assert 28.8 < swapped.min() < swapped.max() < 47 and np.abs(np.diff(swapped)).mean() < 0.5


def test_an_implausible_stored_setting_must_be_replaced(shared):
    content = (shared / "data/thermal_radiometric/test_image.jpg").read_bytes()
    at = content.index(struct.pack("<ff", 0.95, 5)) + 8
    Path("a.jpg").write_bytes(content[:at] + struct.pack("<f", 571) + content[at + 4 :])
    with pytest.raises(GapkitError, match=r"a\.jpg: .*297\.85 °C, is implausible.*--reflected"):
        gapkit.temperature("a.jpg", "out.csv")
    [row] = gapkit.temperature("a.jpg", "out.csv", reflected=7).frames
    assert row["mean_c"] == pytest.approx(18.475, abs=0.01)
    assert json.loads(Path("out.settings.json").read_text())["conversions"][0]["reflected"] == 7
