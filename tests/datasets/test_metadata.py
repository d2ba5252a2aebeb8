import csv
import io
from pathlib import Path

import pytest
from helpers import save
from hypothesis import given
from hypothesis import strategies as st

import gapkit
from gapkit import GapkitError
from gapkit.datasets.metadata import Metadata
from gapkit.episodes.regimes import regimes
from gapkit.formats.images.discovery import Sample
from gapkit.formats.tables import csv_text, read_table

SAMPLES = [Sample(Path(f"field/images/{n:03}.jpg"), f"{n:03}", False) for n in range(1, 5)]
CLEAN = "image,genotype,year\n001.jpg,A,2022\n002.jpg,A,2023\n003.jpg,B,2022\n004.jpg,B,2023\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        "Trial 4, cowpea\n\n" + CLEAN.replace("\n", "\n,,\n"),
        "sep=;\n" + CLEAN.upper().replace(",", " ; "),
        CLEAN.replace(".jpg", "").replace("00", "").replace("2023", "2023.0"),
        CLEAN.replace("\n0", "\nC:\\data\\field\\0").replace("B,2023", "b ,2023"),
        ",image,genotype,year\n4,001,A,2022\n3,002,A,2023\n2,003,B,2022\n1,004,B,2023\n",
    ],
)
def test_a_table_as_people_save_it_gives_the_same_regimes(text):
    table = Metadata(save("meta.csv", text), SAMPLES)
    for unseen in (["genotype=B", "year=2023"], ["Year", "Genotype"]):
        assert [*regimes(table, SAMPLES, unseen).values()] == ["GsEs", "GsEu", "GuEs", "GuEu"]


@pytest.mark.parametrize(
    ("text", "unseen", "cause"),
    [
        (CLEAN.replace("003", "009"), "year", r"no row for .*003\.jpg"),
        (CLEAN.replace("A,2023", "A,"), "year", r"line 3: 002\.jpg has no year"),
        (CLEAN + "001.jpg,A,2024", "year", "lines 2 and 6"),
        (CLEAN, "genotyp", "did you mean 'genotype'"),
        (CLEAN, "year=2032", "unknown year '2032'"),
        (CLEAN, "genotype=A,B", "leaves no image"),
    ],
)
def test_a_bad_table_is_named(text, unseen, cause):
    with pytest.raises(GapkitError, match=cause):
        regimes(Metadata(save("meta.csv", text), SAMPLES), SAMPLES, [unseen])


def dated(first, second):
    text = CLEAN.replace("year", "date").replace("2022", first).replace("2023", second)
    return Metadata(save("meta.csv", text), SAMPLES)


@pytest.mark.parametrize(
    "dates",
    [
        "13/06/22 02/07/22",
        "6/13/2022 7/2/2022",
        "09.06.2022 2.7.2022",
        "9-Jun-22 2-Jul-22",
        "44725 44744",
    ],
)
def test_dates_keep_their_order_in_any_spelling(dates):
    for unseen in ("date", "date=2022-07-02", f"date={dates.split()[1]}"):
        assert [*regimes(dated(*dates.split()), SAMPLES, [unseen]).values()] == ["GsEs", "GsEu"] * 2


def test_dates_that_could_be_either_way_round_are_not_ordered():
    with pytest.raises(GapkitError, match="could be day or month first"):
        regimes(dated("9/6/2022", "2/7/2022"), SAMPLES, ["date"])


cells = st.text('ab,;"| 1.', min_size=1, max_size=6).map(str.strip).filter(bool)


@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_any_separator_round_trips(rows, separator):
    csv.writer(text := io.StringIO(), delimiter=separator).writerows([("x", "y"), *rows])
    table = read_table(save("table.csv", text.getvalue()))
    assert [tuple(row.values()) for row in table.rows.values()] == rows


def test_text_stays_text_in_a_spreadsheet():
    assert csv_text([{"class": "=1+1", "mean": -0.5}]) == "class,mean\r\n'=1+1,-0.5\r\n"


def test_measure_groups_by_metadata(scenes, tiny):
    rows = "".join(f"{n:03}.jpg,{'early' if n < 10 else 'late'}\n" for n in range(40))
    table = save("meta.csv", f"file,stage\n{rows}")
    found = gapkit.measure(*scenes, metadata=table, by=["stage"], size=48, **tiny)
    counts = {name: domain.real_images for name, domain in found.domains.items()}
    assert counts == {f"{scenes[1]} [stage=early]": 10, f"{scenes[1]} [stage=late]": 30}
