from pathlib import Path

import pytest
from helpers import save

from gapkit.datasets.metadata import Metadata
from gapkit.formats.images.discovery import Sample
from gapkit.formats.tables import read_table


@pytest.mark.parametrize(
    "heading",
    ["Plot", "plot_id", "PlotID", "Plot number", "plot_name", "Plot No.", "plot.id", "Plot #"],
)
def test_the_plot_column_is_found_unless_others_are_named(heading):
    save("plots.csv", f"file,Row,{heading}\na.png,1,p1\n")
    metadata = Metadata("plots.csv", [Sample(Path("a.png"), "a", False)])
    assert (metadata.plot_columns(()), metadata.plot_columns("row")) == ([heading], ["Row"])


def test_a_heading_as_typed_comes_before_one_that_differs_in_its_separators():
    table = read_table(save("plots.csv", "file,ClassID,class id\na.png,1,2\n"))
    found = [table.find(name) for name in ("class_id", "classid", "class.id")]
    assert found == ["class id", "ClassID", "ClassID"]
