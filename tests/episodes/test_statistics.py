from dataclasses import replace

import numpy as np
import pytest
from helpers import save
from scipy import stats

import gapkit
from gapkit.episodes import verdicts
from gapkit.episodes.answer import Answer, allows_stopping
from gapkit.episodes.effects import Observation, anova, welch
from gapkit.episodes.resampling import Difference, Resampled, paired_difference
from gapkit.tasks.metrics import Score


def series(overlaps):
    """From (episodes, images) IoU values."""
    scores = (
        Score({"miou": row.mean(keepdims=True)}, {"overlaps": np.array([row, row**0])[..., None]})
        for row in overlaps
    )
    images = overlaps.shape[1]
    return {n: Resampled.of(score, np.arange(images), images) for n, score in enumerate(scores)}


@pytest.mark.parametrize(("of_episodes", "of_images"), [(0.05, 0), (0, 0.05)])
def test_intervals_allow_for_episodes_and_for_images(of_episodes, of_images):
    rng, false_positives, true_positives = np.random.default_rng(0), 0, 0
    for _ in range(100):
        shared = rng.uniform(0.2, 0.6, (4, 20))
        treated = shared + rng.normal(0, of_episodes, (4, 1)) + rng.normal(0, of_images, 20)
        false_positives += paired_difference(series(treated), series(shared), 0).detectable
        true_positives += paired_difference(series(treated + 0.2), series(shared), 0).detectable
    assert 1 <= false_positives <= 11
    assert true_positives >= 95


def test_one_episode_gives_no_verdict():
    difference = paired_difference(series(np.ones((1, 9))), series(np.zeros((1, 9))), 0)
    assert (difference.mean, difference.detectable) == (1, False)


def noisy(mean, seed, episodes=10, images=20, of_episodes=0.02, of_images=0.0):
    rng = np.random.default_rng(seed)
    return series(
        mean + rng.normal(0, of_episodes, (episodes, 1)) + rng.normal(0, of_images, images)
    )


def test_a_count_of_labels_is_an_interval_within_the_curve():
    curve = {count: noisy(mean, count) for count, mean in {1: 0.2, 10: 0.4, 40: 0.5}.items()}
    matches = [verdicts.equivalent_labels(noisy(s, 0), curve, 0) for s in (0.1, 0.2, 0.5, 0.6)]
    assert matches == ["fewer than 1", "at most 1", "at least 40", "more than 40"]
    low, high = map(int, verdicts.equivalent_labels(noisy(0.45, 0), curve, 0).split(" to "))
    assert 10 < low < 20 < high < 40
    assert verdicts.equivalent_labels(noisy(0.35, 0, 2, of_episodes=0.3), curve, 0) is None


def answer(gain, **options):
    difference = paired_difference(noisy(0.4 + gain, 1, **options), noisy(0.4, 2, **options))
    return Answer("recipe", [1, 5], difference, options.get("images", 20))


@pytest.mark.parametrize(
    ("gain", "start"),
    [
        (0.1, "help. With it: +"),
        (0, "do not help by 3 points or more."),
        (-0.1, "do not help; they hurt."),
    ],
)
def test_the_answer_is_plain(gain, start):
    assert answer(gain).text("it").startswith(f"The renders {start}")
    assert answer(gain).needed() == (0, 0)


def test_an_open_answer_asks_for_what_would_close_it():
    assert answer(0.05, episodes=1).needed() == (2, 0)
    few_episodes = Answer("recipe", [1], Difference(0.04, 3, 0.005**2, 0.05**2), 20)
    episodes, images = few_episodes.needed()
    after = [replace(few_episodes.difference, episodes=3 + n) for n in (episodes - 1, episodes)]
    assert (images, [difference.detectable for difference in after]) == (0, [False, True])
    assert f"about {episodes} more episodes." in few_episodes.text("it")

    few_images = replace(few_episodes, difference=Difference(0.04, 10, 0.04**2, 0.02**2))
    episodes, images = few_images.needed()
    variance = 0.04**2 * 20 / (20 + images)
    assert episodes == 0 and Difference(0.04, 10, variance, 0.02**2).detectable
    assert not Difference(0.04, 10, 1.1 * variance, 0.02**2).detectable


def test_stopping_early_takes_more_than_a_detectable_difference():
    marginal = Answer("recipe", [1], Difference(0.05, 5, 0.02**2, 0.01**2), 20)
    assert (marginal.verdict(), allows_stopping([marginal])) == ("help", False)
    hurts, helps = (
        replace(marginal, difference=Difference(gain, 5, 0.02**2, 0.01**2)) for gain in (-0.2, 0.2)
    )
    assert not allows_stopping([hurts, marginal])
    assert allows_stopping([hurts, hurts]) and allows_stopping([marginal, helps])


CELLS = np.random.default_rng(0).normal(0, 1, (3, 2, 6)) + np.arange(3)[:, None, None]
ROWS = [Observation(f"a{a}", f"f{f}", CELLS[a, f, n]) for a, f, n in np.ndindex(CELLS.shape)]


def test_the_anova_agrees_with_the_sums_of_squares():
    within = ((CELLS - CELLS.mean(2, keepdims=True)) ** 2).sum()
    between = 12 * ((CELLS.mean((1, 2)) - CELLS.mean()) ** 2).sum()
    first, _, both = anova(ROWS)
    assert first["partial_eta_squared"] == pytest.approx(between / (between + within))
    assert first["p"] == pytest.approx(stats.f.sf(between / 2 / (within / 30), 2, 30))
    assert (both["effect"], both["df"]) == ("augmentation x format", [2, 30])
    assert anova(row for row in ROWS if row.format == "f0") == []


def test_welch_is_corrected_for_three_comparisons():
    expected = stats.ttest_ind(CELLS[2].ravel(), CELLS[0].ravel(), equal_var=False).pvalue
    assert welch(ROWS)[1]["p_bonferroni"] == pytest.approx(3 * expected)


@pytest.mark.parametrize("spread", ["{};{}", "{} ± {}"])
def test_means_and_spreads_give_the_tests_of_their_episodes(run, spread):
    lines = ["Table S1", "", "Augmentation;Format;Mean" + ";SD" * (";" in spread)]
    for a, f in np.ndindex(3, 2):
        figures = spread.format(CELLS[a, f].mean(), CELLS[a, f].std(ddof=1)).replace(".", ",")
        lines.append(f"a{a};f{f};{figures}")
    result = gapkit.compare(save("published.csv", "\r\n".join(lines)), episodes=6)
    assert result.simulated
    assert [row["f"] for row in result.anova] == pytest.approx([row["f"] for row in anova(ROWS)])
    assert [row["t"] for row in result.welch] == pytest.approx([row["t"] for row in welch(ROWS)])
    assert "on simulated episodes" in run("compare", "published.csv")[1]


def test_single_scores_are_not_simulated():
    text = "arm,format,value\n" + "".join(f"{a},{f},{value}\n" for a, f, value in ROWS)
    assert not gapkit.compare(save("scores.csv", text)).simulated


def test_only_the_groups_with_a_spread_are_simulated():
    rows = [f"day,{a},{f},{value}" for a, f, value in ROWS] + ["night,a,f,5 ± 1", "night,b,f,7 ± 1"]
    found = gapkit.compare(save("scores.csv", "\n".join(["task,arm,format,value", *rows])))
    assert {row["task"]: row["simulated"] for row in found.welch} == {"day": False, "night": True}


def test_a_respelt_name_is_the_same_arm():
    text = "arm,format,value\n" + "".join(f"\u00e9{a},{f},{value}\n" for a, f, value in ROWS)
    start, _, end = text.rpartition(last := f"\u00e9{ROWS[-1][0]},")
    respelt = start + last.replace("\u00e9", "E\u0301").replace(",", ".,") + end
    assert gapkit.compare(save("a.csv", respelt)) == gapkit.compare(save("b.csv", text))
