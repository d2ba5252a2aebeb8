"""What is settled over a whole set of frames: the unit, the rows, the times and the parts."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import save, texture
from PIL import ExifTags, Image
from thermal_scenes import write_frame_pair

import gapkit
from gapkit import GapkitError
from gapkit.reports.page import Page

TAGS = ExifTags.Base


def frame(name, degrees, spread=1.0):
    """Its mean is `degrees`."""
    ramp = np.linspace(-spread, spread, 24 * 32).reshape(24, 32)
    return save(f"thermal/{name}.tif", (degrees + ramp).astype("f"))


def column(name, **options):
    return [row.get(name) for row in gapkit.temperature("thermal", "t.csv", **options).frames]


@pytest.mark.parametrize(
    ("medians", "cause"), [((40, 66), "may be Celsius or"), ((53, 58), "too hot")]
)
def test_a_set_that_may_be_in_fahrenheit_is_refused_whole(medians, cause):
    for median in medians:
        frame(median, median)
    with pytest.raises(GapkitError, match=f"{cause}.*give --unit"):
        column("mean_c")
    assert not Path("t.csv").exists()
    assert column("mean_c", unit="F") == pytest.approx((np.array(medians) - 32) / 1.8, abs=0.001)


def test_hot_soil_is_celsius_but_a_hot_canopy_is_not():
    leaves = np.zeros((24, 32), np.uint8)
    leaves[:, :8] = 1
    save("masks/a.png", leaves)
    save("thermal/a.tif", np.where(leaves, 30.5, 57.5).astype("f"))
    assert column("mean_c", masks="masks") == [57.5, 30.5]
    save("thermal/a.tif", np.where(leaves, 53.5, 45.5).astype("f"))
    with pytest.raises(GapkitError, match="54 °C is too hot for plants"):
        column("mean_c", masks="masks")


def test_a_title_in_fahrenheit_puts_untitled_frames_in_doubt():
    save("thermal/a.csv", "Unit: °F\n" + "45.5,45.5,45.5\n" * 3)
    frame("b", 45)
    with pytest.raises(GapkitError, match=r"b.tif: it names no unit, but a.csv is in Fahrenheit"):
        column("mean_c")


@pytest.mark.parametrize(("wet", "dry"), [(50, 59), (10, 15), (283.15, 288.15)])
def test_references_beside_fahrenheit_frames_are_in_the_unit_that_fits(wet, dry):
    frame("a", 54.5)
    table = save("references.csv", f"wet,dry\n{wet},{dry}\n")
    assert (
        column("cwsi", unit="F", wet=wet, dry=dry)
        == column("cwsi", unit="F", references=table)
        == [0.5]
    )


def test_references_in_fahrenheit_beside_celsius_frames_need_their_unit():
    frame("a", 14)
    with pytest.raises(GapkitError, match="52 and 59 °C are too hot"):
        column("cwsi", wet=52, dry=59)
    assert column("cwsi", references=save("r.csv", "wet (F),dry\n50,59\n")) == [0.8]


@pytest.mark.parametrize("folders", [("day1", "day2"), ("north", "south")])
def test_a_row_reaches_only_the_frame_in_its_own_folder(folders):
    for folder, degrees in zip(folders, (20, 40), strict=True):
        frame(f"{folder}/IMG_1", degrees)
    table = save("m.csv", f"file,plot,wet,dry\nD:\\\\trial\\\\{folders[0]}\\\\IMG_1.tif,A,18,26\n")
    result = gapkit.temperature("thermal", "t.csv", metadata=table, references=table)
    assert [(row["plot"], row.get("cwsi")) for row in result.frames] == [("A", 0.25), ("", None)]


def test_another_days_table_is_refused():
    frame("2024-06-02/IMG_1", 20)
    with pytest.raises(GapkitError, match="no row for"):
        column("plot", metadata=save("m.csv", "file,plot\n2024-06-01/IMG_1.tif,A\n"))


def test_treatments_may_be_named_like_missing_values():
    names = ["None", "Na", "null", "NA", "#N/A"]
    for number in range(len(names)):
        frame(f"f{number}", 20)
    save("m.csv", "file,plot\n" + "".join(f"f{n},{name}\n" for n, name in enumerate(names)))
    assert column("plot", metadata="m.csv") == [*names[:3], "", ""]


@pytest.mark.parametrize("name", ["a", "20240701_120000"])
@pytest.mark.parametrize(
    ("zone", "morning", "noon"),
    [
        ("-07:00", "05:00-07:00", "12:00-07:00"),
        ("-07:00", "12:00Z", "19:00Z"),
        ("-07:00", "05:00", "12:00"),
        (None, "05:00-07:00", "12:00-07:00"),
    ],
)
def test_zones_are_honoured_and_a_time_without_one_is_local(name, zone, morning, noon):
    exif = Image.Exif()
    exif[TAGS.DateTime] = "2024:07:01 12:00:00"
    exif.update({TAGS.SubsecTime: "25"} | ({TAGS.OffsetTime: zone} if zone else {}))
    save(f"thermal/{name}.png", np.full((24, 32), 3000, np.uint16), exif=exif)
    table = save("r.csv", f"time,wet,dry\n2024-07-01T{morning},12,16\n2024-07-01T{noon},25,35\n")
    [row] = gapkit.temperature("thermal", "t.csv", references=table, scale=0.01).frames
    assert (row["cwsi"], row["time"]) == (0.5, f"2024-07-01T12:00:00.250000{zone or ''}")


@pytest.mark.parametrize(
    ("flat_c", "is_canopy", "kept"), [(50, True, False), (30, False, False), (25, True, True)]
)
def test_a_shutter_frame_is_left_out_and_a_closed_canopy_is_kept(flat_c, is_canopy, kept):
    for number in range(7):
        write_frame_pair(number, number)
    save("thermal/3.tif", np.random.default_rng(0).normal(flat_c, 0.05, (120, 160)).astype("f"))
    if is_canopy:
        save("masks/3.png", np.ones((300, 400), np.uint8))
    gapkit.align("rgb", "thermal", "aligned", masks="masks")
    table = save("m.csv", "file,plot\n" + "".join(f"{n}.tif,A\n" for n in range(7)))
    result = gapkit.temperature("thermal", "t.csv", masks="aligned", metadata=table)
    statuses = {row["frame"]: row["status"] for row in result.frames}
    assert (statuses["2"], statuses.get("3")) == ("matched", "borrowed" if kept else None)
    assert (result.plots[1]["borrowed"], round(result.plots[1]["mean_c"])) == (kept, 25)
    assert ["as a closed shutter" in line for line in result.skipped] == [True] * (not kept)


def test_every_page_and_band_is_used_or_named():
    Path("thermal").mkdir()
    counts = np.full((24, 32), 30315, np.uint16)
    for band in range(1, 7):
        tifffile.imwrite(f"thermal/IMG_0001_{band}.tif", counts if band == 6 else counts - 900)
    xmp = b"<Camera:BandName>Red edge</Camera:BandName>"
    tifffile.imwrite("thermal/edge.tif", counts, extratags=[(700, "B", len(xmp), xmp)])
    tifffile.imwrite("thermal/stack.tif", np.stack([counts] * 5), photometric="minisblack")
    result = gapkit.temperature("thermal", "t.csv", scale=0.01)
    assert [(row["frame"], row["mean_c"]) for row in result.frames] == [
        ("IMG_0001_6", 30),
        ("stack", 30),
    ]
    assert "first of its 5 pages" in result.frames[1]["note"]
    assert ["reflectance" in line for line in result.skipped] == [True] * 6


def test_a_dji_radiometric_jpeg_gets_advice_that_applies():
    (exif := Image.Exif())[TAGS.Make] = "DJI"
    save("thermal/a_T.jpg", texture(), exif=exif, extra=b"\xff\xe3\x00\x06data")
    with pytest.raises(GapkitError, match="with DJI's Thermal SDK"):
        column("mean_c")


def test_a_stored_humidity_may_be_in_percent(shared):
    shutil.copytree(shared / "cases/folders/flir_humidity_percent", "thermal")
    fraction, percent = column("mean_c")
    assert fraction == percent


def test_a_name_that_is_not_unicode_loses_nothing(run):
    try:
        frame(os.fsdecode(b"gr\xfcn"), 20)
    except OSError:
        pytest.skip("this file system takes only Unicode names")
    assert not run("thermal", "temperature", "thermal", "--out", "t.csv")[0]
    assert Path("t.csv").read_text("utf-8").splitlines()[1].startswith("gr\\udcfcn,all,768,20.0")


def test_the_report_shows_each_plot_over_the_day_beside_the_references():
    names = [f"20240701_{hour}3000_{plot}" for hour in (10, 12) for plot in "A2"]
    for degrees, name in enumerate(names, 20):
        frame(name, degrees)
    table = save("m.csv", "file,plot\n" + "".join(f"{name},{name[-1]}\n" for name in names))
    page = gapkit.report(gapkit.temperature("thermal", "t.csv", metadata=table, wet=20, dry=30))
    degrees, stress = (s.data for s in Page.load(page.parent).sections if s.kind == "lines")
    assert degrees["series"]["plot 2, all"] == [[10.5, 21], [12.5, 23]]
    assert (degrees["references"]["dry reference"][0], stress["series"]["A, all"][1]) == (
        [10.5, 30],
        [12.5, 0.2],
    )
