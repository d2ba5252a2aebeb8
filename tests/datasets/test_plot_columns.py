from pathlib import Path

import pytest
from helpers import save

from gapkit.datasets.metadata import Metadata
from gapkit.formats.images.discovery import Sample


@pytest.mark.parametrize("heading", ["Plot", "plot_id", "PlotID", "Plot number", "plot_name"])
def test_the_plot_column_is_found_unless_others_are_named(heading):
    save("plots.csv", f"file,Row,{heading}\na.png,1,p1\n")
    metadata = Metadata("plots.csv", [Sample(Path("a.png"), "a", False)])
    assert (metadata.plot_columns(()), metadata.plot_columns("row")) == ([heading], ["Row"])
