import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from gapkit.annotations.annotation import Annotation, Instance
from gapkit.annotations.categories import Category
from gapkit.annotations.outlines import Polygons, RunLength, bridged
from gapkit.annotations.placement import Placement

POD, FRAME = Category("pod", 0), (200, 160)
CORNERS = st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1)), min_size=3, max_size=3)


@given(CORNERS, st.floats(0.5, 3), st.floats(0, 1), st.floats(0, 1))
def test_a_zoomed_polygon_is_its_intersection_with_the_frame(corners, zoom, across, down):
    size = round(FRAME[0] * zoom), round(FRAME[1] * zoom)
    corner = round(across * (FRAME[0] - size[0])), round(down * (FRAME[1] - size[1]))
    placement, ring = Placement(corner, size, FRAME), np.array(corners)
    whole = shapely.make_valid(shapely.Polygon(ring * size + corner))
    expected = whole.intersection(shapely.box(0, 0, *FRAME)).area / (FRAME[0] * FRAME[1])
    assert Polygons([ring]).placed(placement).area() == pytest.approx(expected, abs=1e-9)


def test_the_box_of_a_cut_outline_is_that_of_what_is_left():
    triangle = Instance.from_polygons(POD, [[0, 0, 200, 0, 0, 160]], FRAME)
    placement = Placement((-100, 0), FRAME, FRAME)
    [cut] = Annotation.composed([(Annotation([triangle]), placement)]).objects
    assert cut.box == pytest.approx((0, 0, 0.5, 0.5))


@given(st.integers(0, 999))
def test_a_bitmap_traced_to_one_ring_draws_the_same_pixels(seed):
    pixels = np.random.default_rng(seed).random((12, 16)) < 0.6
    ring = bridged(RunLength.encode(pixels).polygons().rings)
    assert (Polygons([ring]).draw((16, 12)) == pixels).mean() > 0.97


def test_a_sliver_is_no_object_in_a_file_but_stays_in_a_mask():
    square = Instance.from_polygons(POD, [[0, 0, 100, 0, 100, 80, 0, 80]], FRAME)
    cut = Annotation.composed([(Annotation([square]), Placement((-90, 0), FRAME, FRAME))])
    assert (cut.objects, cut.segmentation({POD: 1}).draw(FRAME).sum()) == ([], 800)
