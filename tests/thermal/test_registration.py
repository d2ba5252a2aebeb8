import json
import shutil
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import save
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from thermal_scenes import (
    LEAF_C,
    RGB,
    SOIL_C,
    THERMAL,
    field,
    matrix_error,
    rig,
    save_image,
    thermal_view,
    through_lens,
    warp_error,
    write_frame_pair,
)

import gapkit
from gapkit import GapkitError
from gapkit.formats.images.discovery import Sample
from gapkit.thermal.io import clock
from gapkit.thermal.io.files import RGB_WORDS, pair_by_name
from gapkit.thermal.registration import aligner, lens
from gapkit.thermal.registration.pairs import Match, match
from gapkit.thermal.registration.structure import Pyramid
from gapkit.thermal.registration.warp import Warp, lattice, pixel_grid, transform_points

NOON = datetime(2025, 7, 13, 12, 30, 45, tzinfo=UTC).timestamp()


def aligned(out="out", **options):
    return gapkit.align("rgb", "thermal", out, **options)


def samples(*names):
    return [Sample(Path(name), name.rpartition(".")[0], False) for name in names]


def test_masks_are_transferred_and_give_the_leaves_temperature(run):
    matrices = [rig(), rig(0.8, -6, (-60, -90)), rig(0.25, 0, (30, 20))]
    for number, matrix in enumerate(matrices):
        write_frame_pair(number, f"{number}_rgb", f"{number}_IR", matrix)
    save("masks/classes.txt", "soil\n=crop\n")
    code, out, _ = run(
        "thermal", "align", "rgb", "thermal", "--masks", "masks", "--out", "out", "--json"
    )
    pairs = json.loads(out)["pairs"]
    assert not code and all(pair["accepted"] and pair["confidence"] > 0.5 for pair in pairs)
    assert max(map(matrix_error, pairs, matrices)) < 0.7
    warped = np.array(Image.open("out/masks/0_IR.png"))
    assert (warped == (thermal_view(field(0)[2] * 255, rig()) > 127)).mean() > 0.97
    assert np.array(Image.open("out/masks/2_IR.png"))[0, 0] == 255  # outside the RGB view
    for masks in ("out", "out/masks"):
        rows = gapkit.temperature("thermal", "degrees.csv", masks=masks).frames
        assert [row["class"] for row in rows] == ["soil", "=crop"] * 3
        assert [row["mean_c"] for row in rows] == pytest.approx([SOIL_C, LEAF_C] * 3, abs=0.4)
    assert ",'=crop," in Path("degrees.csv").read_text()


def test_a_weak_match_gives_way_to_a_better_one_nearby(monkeypatch):
    rgb, celsius, _ = field(0)
    true, weak = Warp(rig(0.55, 7)), Match(0, Warp(rig(0.53, 3, (-40, -30))), 12)
    monkeypatch.setattr("gapkit.thermal.registration.pairs._searches", lambda *_: [weak])
    found = match(Pyramid(thermal_view(celsius, true.matrix), THERMAL), [Pyramid(rgb, RGB)])
    assert found.accepted and true.distance(found.warp, RGB, THERMAL) < 1


def test_the_bend_follows_lens_distortion_and_parallax():
    def to_rgb(points):
        unit = (points - np.divide(THERMAL, 2)) / 80
        unit = unit * (1 + 0.04 * np.square(unit).sum(-1, keepdims=True))
        unit[..., 0] += 0.03 * np.exp(-np.square(unit - 0.3).sum(-1) / 0.3)
        return unit * 140 + np.divide(RGB, 2)

    rgb, celsius, _ = field(0, leaves=70)
    save_image("rgb/a.png", rgb)
    save_image("thermal/a.tif", through_lens(celsius, to_rgb))
    [pair] = aligned().pairs
    assert (
        warp_error(pair, to_rgb) < 0.35 < warp_error(pair | {"bend": np.zeros((9, 9, 2))}, to_rgb)
    )


def test_wrong_pairs_and_bad_files_do_not_affect_other_frames():
    for number in range(4):
        write_frame_pair(number, str(number))
    save_image("rgb/1.png", field(9)[0])
    save("thermal/2.tif", "II*\0 cut short")
    save("masks/3.png", "no picture")
    shutil.copy("thermal/0.tif", "thermal/lonely.tif")
    result = aligned(masks="masks")
    assert [(pair["accepted"], pair["mask"]) for pair in result.pairs] == [
        (True, "masks/0.png"),
        (False, None),
        (True, None),
    ]
    assert "2.tif" in result.skipped[0] and "lonely" in result.unmatched[0]
    read = gapkit.temperature("thermal", "degrees.csv", masks="out")
    assert {row["frame"] for row in read.frames} == {"0"}
    assert "could not be aligned" in read.skipped[0] and "3.png" in read.skipped[2]


def test_repeating_crop_rows_are_rejected_as_ambiguous():
    rgb, celsius, _ = (np.concatenate([image[:, :80]] * 8, 1) for image in field(0))
    save_image("rgb/a.png", rgb)
    save_image("thermal/a.tif", thermal_view(celsius, rig()))
    [pair] = aligned().pairs
    assert not pair["accepted"] and "two places" in pair["note"]


@pytest.mark.parametrize("ahead", [9.3, 7200.2])
def test_featureless_frames_take_their_neighbours_warp_and_the_clock_offset_is_found(ahead):
    for n in range(15):
        write_frame_pair(
            n, f"{NOON + n:.2f}", f"ir_{NOON + ahead + 1.01 * n:.2f}", blank=n % 3 == 1
        )
    Path(f"rgb/{NOON + 7:.2f}.png").unlink()
    save_image(f"rgb/{NOON + 11:.2f}.png", field(99)[0])
    result = aligned()
    statuses = [pair["status"] for pair in result.pairs]
    assert [n for n, status in enumerate(statuses) if status == "borrowed"] == [1, 4, 10, 13]
    assert [n for n, status in enumerate(statuses) if status == "rejected"] == [7, 11]
    for n, pair in enumerate(result.pairs):
        if pair["accepted"]:
            assert matrix_error(pair, rig()) < 1 and f"{NOON + n:.2f}" in pair["rgb"]
    assert result.clock == pytest.approx({"offset_s": ahead, "drift_s_an_hour": 35.6}, abs=0.2)


def test_inconsistent_neighbours_give_no_prior():
    for n in range(8):
        write_frame_pair(
            n, str(n), matrix=rig(shift=(-10 - 37 * n % 40, -10 - 13 * n % 25)), blank=n == 4
        )
    assert [pair["accepted"] for pair in aligned().pairs] == [n != 4 for n in range(8)]


def test_the_prior_of_a_moving_rig_includes_the_shift_from_the_frames_lag():
    rgb, celsius, _ = field(0, (1700, 300))
    truth = {}
    for n in range(10):
        lag = 0.3 * np.sin(2.0 * n)
        save_image(f"rgb/{NOON + n:.3f}.png", rgb[:, 140 * n :][:, :400])
        truth[n] = rig(rotation=0, shift=(-30 - 0.55 * 140 * lag, -20))
        frame = thermal_view(celsius[:, 140 * n :], truth[n])
        save_image(f"thermal/{NOON + n + lag:.3f}.tif", frame * (n != 4) + 30 * (n == 4))
    pair = aligned().pairs[4]
    assert pair["status"] == "borrowed" and matrix_error(pair, truth[4]) < 1.5


def test_evidence_is_pooled_where_no_frame_matches_alone():
    for n in range(12):
        rgb, celsius, _ = field(n, leaves=60)
        clutter = np.random.default_rng(n).normal(30, 5, THERMAL[::-1]).astype(np.float32)
        save_image(f"rgb/{n}.png", rgb)
        save_image(
            f"thermal/{n}.tif",
            0.07 * thermal_view(celsius, rig()) + cv2.GaussianBlur(clutter, (0, 0), 1),
        )
    pairs = aligned(scales=(0.5, 0.6)).pairs
    borrowed = [pair for pair in pairs if pair["status"] == "borrowed"]
    assert len(borrowed) >= 9 and max(matrix_error(pair, rig()) for pair in borrowed) < 1.5


def test_an_interrupted_run_resumes_to_the_same_result(monkeypatch):
    for n in range(3):
        write_frame_pair(n, str(n))
    whole = aligned("whole", masks="masks")
    align_alone, seen_frames = aligner.Aligner.align_alone, []

    def failing(self, frame, estimate):
        seen_frames.append(frame)
        if seen_frames == [0, 1, 2]:
            raise KeyboardInterrupt
        return align_alone(self, frame, estimate)

    monkeypatch.setenv("GAPKIT_WORKERS", "1")
    monkeypatch.setattr(aligner.Aligner, "align_alone", failing)
    with pytest.raises(KeyboardInterrupt):
        aligned(masks="masks")
    assert not Path("out").exists()
    assert aligned(masks="masks").pairs == aligned(masks="masks").pairs == whole.pairs
    assert seen_frames == [0, 1, 2, 2]


def test_the_template_method_takes_frames_translated_elsewhere():
    for n, matrix in enumerate([rig(rotation=0), rig(0.25, 0, (30, 20)), rig()]):
        write_frame_pair(n, str(n), matrix=matrix)
        fake = cv2.resize(field(n + 9 * (n == 2))[1] * 5, (256, 256)).astype(np.uint8)
        save_image(f"fakes/{n}.png", fake)
    first, second, third = aligned(translated="fakes").pairs
    assert (
        matrix_error(first, rig(rotation=0)) < 1.5
        and matrix_error(second, rig(0.25, 0, (30, 20))) < 1.5
    )
    assert (first["accepted"], second["accepted"], third["accepted"]) == (True, True, False)


def test_one_folder_may_hold_both_cameras_and_nothing_is_written_into_it():
    write_frame_pair(0, "DC_07", "IR_07")
    shutil.copy("thermal/IR_07.tif", "rgb")
    assert gapkit.align("rgb", "rgb", "out").pairs[0]["accepted"]
    with pytest.raises(GapkitError, match="inside the input"):
        aligned("thermal/out")
    write_frame_pair(1, "a", "b")
    Path("thermal/IR_07.tif").rename("thermal/c.tif")
    with pytest.raises(GapkitError, match="share no name or time"):
        aligned("other")


@pytest.mark.parametrize(
    "name",
    [
        "IMG_20250713_123045_250",
        "2025-07-13T12-30-45.25_ir",
        "cam2 2025.07.13 12.30.45,25",
        "20250713123045250",
        f"rgb-{NOON + 0.25}",
        f"{int(NOON)}250",
        f"t{int(NOON)}250000000",
    ],
)
def test_times_are_read_from_names(name):
    assert clock.from_name(name) == NOON + 0.25


@pytest.mark.parametrize("name", ["frame_000123", "2025-07-13_plot4", "FLIR_04285", "DJI_0001_T"])
def test_counters_and_dates_are_not_times(name):
    assert clock.from_name(name) is None


def test_a_burst_is_spread_over_its_exif_second():
    exif = Image.Exif()
    exif.get_ifd(0x8769)[0x9003] = "2025:07:13 12:30:45"
    for name in "ab":
        Image.new("RGB", (8, 8)).save(f"{name}.jpg", exif=exif)
    assert list(clock.read_times(samples("a.jpg", "b.jpg")).values()) == [NOON, NOON + 0.5]


@pytest.mark.parametrize(
    "table",
    [
        "file,time\nrgb/a.png,2025-07-13 12:30:45\nthermal/a.png,2025-07-13 12:30:47.5",
        "Log\n\nCamera;Frame;Date;Time\nRGB;a;13.07.2025;12:30:45\nThermal;a;13.07.2025;12:30:47,5",
        "name,band,timestamp_ms\na.PNG,ir,1752409847500\na.PNG,visible,1752409845000",
        "file\tdatetime\nC:\\rgb\\a.png\t7/13/2025 12:30:45 PM\nC:\\ir\\a.png\t7/13/25 12:30:47.5",
        "file,time\nrgb/a,2025-07-13T14:30:45+02:00\nthermal/a,2025-07-13T12:30:47.5Z",
        "file,time\nrgb/a,45851.52135416667\nthermal/a,45851.52138310185",
        "rgb,rgb_time,thermal,thermal_time\na.png,1752409845,a.png,1752409847.5",
    ],
)
def test_tables_of_times_are_read_in_many_layouts(table):
    save("times.csv", table)
    [rgb], [thermal] = samples("rgb/a.png"), samples("thermal/a.png")
    assert clock.read_times([rgb], ["times.csv"], RGB_WORDS)[rgb] == pytest.approx(NOON, abs=1e-3)
    assert clock.read_times([thermal], ["times.csv"])[thermal] == pytest.approx(
        NOON + 2.5, abs=1e-3
    )


def test_only_unambiguous_names_are_paired():
    thermal = samples("day1/IR_1.tif", "day2/IR_1.tif", "2_T.tif", "x/3.tif", "y/3.tif")
    rgb = samples("day2/DC_1.jpg", "day1/DC_1.jpg", "2_w.jpg", "3.jpg")
    assert pair_by_name(thermal, rgb) == {
        thermal[0]: rgb[1],
        thermal[1]: rgb[0],
        thermal[2]: rgb[2],
    }


@given(st.floats(0.2, 1), st.floats(-10, 10), st.integers(0, 99))
def test_splitting_a_warp_into_matrix_and_bend_keeps_its_mapping(scale, rotation, seed):
    nodes = transform_points(np.linalg.inv(rig(scale, rotation, (0, 0))), lattice(0, THERMAL))
    nodes += np.random.default_rng(seed).normal(0, 3, nodes.shape)
    stored = Warp.from_dict(json.loads(json.dumps(Warp.from_nodes(nodes, RGB, THERMAL).to_dict())))
    assert stored.to_rgb(lattice(0, THERMAL), THERMAL) == pytest.approx(nodes, abs=0.1)


def test_the_real_plants_align_and_the_shrub_agrees_with_its_published_transform(shared):
    plants = shared / "data/plants_rgbt"
    pairs = gapkit.align(plants / "rgb", plants / "thermal", "out").pairs
    partners = [Path(pair["rgb"]).stem for pair in pairs if pair["accepted"]]
    assert partners == [pair["name"] for pair in pairs]
    published = np.loadtxt(plants / "reference/shrub_0530_affine.txt", delimiter=",")
    assert matrix_error(pairs[-1], published[[1, 0, 2]][:, [1, 0, 2]]) < 10  # of 640 pixels


def test_one_lens_is_estimated_from_all_frames_of_a_rig(monkeypatch):
    def to_rgb(points):
        unit = (points - np.divide(THERMAL, 2)) / 80
        return unit * (1 + 0.15 * np.square(unit).sum(-1, keepdims=True)) * 140 + np.divide(RGB, 2)

    for n in range(12):
        rgb, celsius, _ = field(n, leaves=60)
        if n % 3 == 0:  # Bare soil around the middle shows no distortion.
            bare = np.linalg.norm(pixel_grid(RGB) - np.divide(RGB, 2), axis=-1) > 70
            rgb[bare], celsius[bare] = (110, 90, 70), SOIL_C
        save_image(f"rgb/{n}.png", rgb)
        save_image(f"thermal/{n}.tif", through_lens(celsius, to_rgb))
    together = [warp_error(pair, to_rgb) for pair in aligned().pairs]
    monkeypatch.setattr(lens, "MIN_FRAMES", 99)
    apart = [warp_error(pair, to_rgb) for pair in aligned("apart").pairs]
    assert max(together) < 0.6 < 1.2 < max(apart)


def test_a_translation_wins_back_a_rejected_frame_but_no_wrong_pair(run):
    for n in range(2):
        write_frame_pair(n, n)
        # A dark photograph's edges lie below its noise.
        rgb, celsius, _ = field(9 if n else 0)
        noisy = 100 + 0.1 * rgb + np.random.default_rng(n).normal(0, 20, rgb.shape)
        save_image(f"rgb/{n}.png", noisy.clip(0, 255).astype(np.uint8))
        save_image(f"fakes/{n}.png", (5 * celsius).astype(np.uint8))
    assert [pair["status"] for pair in aligned("alone").pairs] == ["rejected"] * 2
    run("thermal", "align", "rgb", "thermal", "--translated", "fakes", "--retry", "--out", "out")
    right, wrong = gapkit.Alignment.load("out").pairs
    assert (right["status"], wrong["status"]) == ("matched", "rejected")
    assert matrix_error(right, rig()) < 3


def test_a_part_without_edges_does_not_bend_the_warp():
    rgb, celsius, _ = field(0, leaves=60)
    rgb[:, 220:], celsius[:, 220:] = (110, 90, 70), SOIL_C
    save_image("rgb/0.png", rgb)
    save_image("thermal/0.tif", thermal_view(celsius, rig()))
    [pair] = aligned().pairs
    assert warp_error(pair, partial(transform_points, np.linalg.inv(rig()))) < 0.3
