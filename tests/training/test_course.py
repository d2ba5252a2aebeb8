import gc
import sys
import weakref
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from helpers import examples, save
from hypothesis import given
from hypothesis import strategies as st

from gapkit import Boxes, Camera, Course, Frame, Recipe
from gapkit.augment import jitter
from gapkit.datasets import images
from gapkit.datasets.frames import load_frame
from gapkit.runs.parallel import prefetch
from gapkit.runs.processes import ChildProcess
from gapkit.runs.progress import Progress
from gapkit.training.sampler import ShardSampler


@pytest.fixture
def course():
    """Red linear renders with a highlight past white, and blue photographs."""
    light = np.full((32, 32, 3), (4, 0, 0), np.float32)
    light[:16] *= 4
    for folder, suffix, pixels, count in [
        ("renders", "exr", light, 18),
        ("real", "png", np.full((32, 32, 3), (0, 0, 200), np.uint8), 2),
    ]:
        for number in range(count):
            save(f"{folder}/{number}.{suffix}", pixels)
            save(f"{folder}/{number}.txt", "0 .5 .5 .5 .5")
    renders, real = examples("renders", "real")
    return Course(["a"], renders, real, None, 32, steps=40, batch_size=5, learning_rate=1)


def real_counts(course):
    return [sum(frame.pixels[..., 2].max() > 99 for frame in batch) for batch in course.batches()]


def test_each_mixing_places_the_real_images(course):
    assert set(real_counts(course)) == {2}
    assert real_counts(replace(course, mixing="fine-tune")) == [0] * 30 + [5] * 10
    direct = real_counts(replace(course, mixing="direct"))
    assert (min(direct), np.mean(direct)) == (0, pytest.approx(5 * 2 / 20, abs=0.25))


def test_pseudo_labelled_images_take_their_share_of_a_batch_up_to_half(course):
    course = replace(course, real=[], batch_size=6, steps=2, pseudo_labelled=course.real)
    assert real_counts(course) == [3, 3]
    assert replace(course, real=course.renders).places_for_pseudo_labels(2) == 1


def test_the_recipe_runs_anew_on_linear_light(course):
    camera = Camera.from_dict({"stages": {"exposure": {"stops": [-6, -5]}}})
    course = replace(course, real=[], recipe=Recipe({"a": camera}, 32, linear=True), steps=2)
    frames = [frame for batch in course.batches() for frame in batch]
    assert all(frame.pixels[0, 0, 0] > 1.5 * frame.pixels[-1, 0, 0] for frame in frames)
    assert len({frame.pixels[0, 0, 0] for frame in frames}) > 5


def test_batches_depend_on_neither_loaders_nor_resuming(course):
    def content(course, start, _progress=None):
        batches = course.batches((12, 12), start=start)
        return [[(f.pixels.tobytes(), f.boxes.corners.tobytes()) for f in b] for b in batches]

    expected = content(course, 0)[7:]
    assert content(course, 7) == content(replace(course, loaders=1), 7) == expected
    with ChildProcess() as child:
        forking = replace(course, loaders=2, device="mps")
        assert child.call(content, forking, 7, progress=Progress()) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="loaders are threads here")
def test_forked_loaders_leave_the_garbage_of_their_parent():
    def collected_in_loaders(_progress):
        class Cycle:
            pass

        def collect(_):
            gc.collect()
            return garbage() is None

        gc.disable()
        cycle = Cycle()
        cycle.itself, garbage = cycle, weakref.ref(cycle)
        del cycle
        return list(prefetch(collect, range(2), workers=2, fork=True)), collect(0)

    with ChildProcess() as child:
        assert child.call(collected_in_loaders, progress=Progress()) == ([False, False], True)


PICTURE = np.zeros((60, 80, 3), np.uint8)
PICTURE[20:40, 30:60] = 255
ZOOMED = partial(jitter.zoomed_crop, zoom=1.3)
seeds = st.integers(0, 2**32).map(np.random.default_rng)


@given(
    seeds,
    st.sampled_from([jitter.crop, jitter.standard, jitter.strong, ZOOMED]),
    st.sampled_from([40, 96]),
)
def test_boxes_follow_their_object(rng, augment, side):
    frame = augment(Frame(PICTURE, Boxes.of([30, 20, 60, 40], [0])), (side, side), rng)
    rows, columns = np.nonzero(frame.pixels[..., 0] > 100)
    assert frame.size == (side, side)
    if len(rows) > 50:
        seen = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        assert frame.boxes.corners[0] == pytest.approx(seen, abs=1)


@given(seeds, st.sampled_from([jitter.crop, jitter.standard, jitter.table_s1, ZOOMED]))
def test_masks_follow_their_object(rng, augment):
    frame = augment(Frame(PICTURE, PICTURE[..., 0] // 255), (64, 64), rng)
    assert set(np.unique(frame.mask)) <= {0, 1, 255}
    assert ((frame.pixels.mean(2) > 128) == (frame.mask == 1)).mean() > 0.96


@pytest.mark.parametrize("tile", [False, True])
def test_a_set_too_large_for_memory_comes_in_shards_that_cover_it(tile, monkeypatch):
    for n in range(100):
        save(f"set/images/{n}.png", np.full((40, 64, 3), n, np.uint8))
        save(f"set/labels/{n}.txt", "0 .5 .5 .2 .2")
    sampler = ShardSampler(examples("set")[0], ["0"], 16, tile, max_bytes=0, seed=0)
    full_decodes, read_image = [], images.read_image

    def counting_read(path, *long_side):
        if not long_side:
            full_decodes.append(path)
        return read_image(path, *long_side)

    monkeypatch.setattr(images, "read_image", counting_read)
    first = sampler.shard(0).renders
    assert len(first) == 32 and sampler.shard(127).renders == first
    greys = {int(load_frame(example, 16).pixels[0, 0, 0]) for example in first}
    assert len(greys) == (4 if tile else 32)
    assert len(full_decodes) == 4 * tile
    seen = {example.sample.path for n in range(200) for example in sampler.shard(128 * n).renders}
    assert len(seen) == 100
    again = sampler.shard(0).renders
    assert [example.sample for example in again] == [example.sample for example in first]
