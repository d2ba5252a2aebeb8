import shutil
from pathlib import Path

import pytest
from helpers import save
from painted import BLUE, RED, Rectangles, as_option, painted
from thermal_scenes import write_frame_pair

import gapkit
from gapkit import GapkitError
from gapkit.models.checkpoint import checkpoint_bytes
from gapkit.reports.gaps import polygon_area

NAME = "_<img src=x onerror=alert(1)> & $a^$ {{7*7}} 葡萄"


@pytest.fixture(scope="module")
def opened():
    """A page's text, once the browser has shown every picture and fetched nothing."""
    if not (program := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)

        def open_page(path):
            page, asked = browser.new_page(viewport={"width": 420, "height": 800}, offline=True), []
            page.on("request", lambda request: asked.append(request.url))
            page.goto(address := Path(path).resolve().as_uri())
            assert [url for url in asked if not url.startswith("data:")] == [address]
            widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
            assert widths and all(widths)
            assert page.evaluate("document.documentElement.scrollWidth") <= 420
            return page.inner_text("body")

        yield open_page
        browser.close()


def test_the_area_of_a_square():
    assert polygon_area([1, 1, 1, 1]) == pytest.approx(2)


def test_measure_and_search_leave_pages_where_names_stay_text(scenes, run, small, opened):
    shutil.copytree(scenes[1], NAME)
    _, _, stderr = run("measure", scenes[0], NAME, scenes[1], "--limit", 10, *small)
    text = opened(page := Path(stderr.split("Report: ")[1].strip()))
    assert f"{NAME}: the gap is" in text and "covered worst" in text
    assert {path.suffix for path in (page.parent / "figures").iterdir()} == {".svg", ".png"}
    first = page.read_bytes()
    page.unlink()
    assert Path(run("report")[1].strip()).read_bytes() == first
    options = "--objective", "gap", "--rounds", 1, "--trials", 0
    run("search", scenes[0], NAME, *options, "--out", "run", *small)
    assert all(
        words in opened("run/report.html") for words in ("through the recipe", "Loss by stage")
    )


def test_evaluate_shows_accuracy_effects_and_predictions(scenes, run, blobs, opened):
    options = "--shots", 1, 2, "--episodes", 2, "--arms", "real", "synthetic", "--size", 96
    run("evaluate", *scenes, *options, "--evaluator", blobs, "--out", "run")
    text = opened("run/report.html")
    assert all(words in text for words in ("Accuracy against shots", "Effect sizes", "k = 2"))


def test_score_shows_errors_where_names_stay_text(run, opened):
    header = "Rectangles", "boxes", [NAME, "weed"], 80
    save("model.safetensors", checkpoint_bytes(({}, {}), *header))
    for name in (NAME, "other"):
        save(f"test/images/{name}.png", painted((RED, (0, 0, 40, 30)), (BLUE, (40, 30, 80, 60))))
        save(f"test/labels/{name}.txt", "0 0.25 0.25 0.5 0.5\n0 0.75 0.75 0.5 0.5\n")
    save("test/classes.txt", f"{NAME}\nweed\n")
    save("plots.csv", f"file,plot\n{NAME},{NAME}\nother,2")
    options = "--metadata", "plots.csv", "--out", "run", *as_option(Rectangles())
    assert not run("score", "model.safetensors", "test", *options)[0]
    text = opened("run/report.html")
    titles = (
        "By class",
        "By object size",
        "By group",
        "Confusion matrix",
        "Precision against recall",
    )
    assert all(title in text for title in titles) and f"{NAME}.png: 1 error" in text
    first = Path("run/report.html").read_bytes()
    assert gapkit.report("run").read_bytes() == first


def test_the_thermal_commands_leave_pages(run, opened):
    write_frame_pair(0, NAME)
    save("plots.csv", f"file,plot\n{NAME},{NAME}")
    run("thermal", "align", "rgb", "thermal", "--masks", "masks", "--out", "out")
    assert f"{NAME}: confidence" in opened("out/report.html")
    options = "--masks", "out", "--metadata", "plots.csv", "--out", "t.csv"
    run("thermal", "temperature", "thermal", *options)
    assert "plant: 25" in opened("t-report/report.html")


def test_nobody_elses_page_is_replaced_and_none_goes_into_an_input(
    scenes, tiny, run, small, monkeypatch
):
    result = gapkit.measure(*scenes, limit=4, size=48, **tiny)
    save("mine/report.html", "my own")
    with pytest.raises(GapkitError, match="not gapkit's"):
        gapkit.report(result, "mine")
    monkeypatch.chdir(shutil.copytree(scenes[1], "real"))
    code, _, stderr = run("measure", scenes[0], ".", "--limit", 4, *small)
    assert not code and "No report" in stderr and not Path("gapkit-runs").exists()
