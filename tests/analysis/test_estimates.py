import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import adjusted_rand_score

from paperkit.analysis import verdicts
from paperkit.analysis.estimates import Estimate, Interval, Population, Scored, seed_spread
from paperkit.analysis.intervals import geometric_distance, rand_index, share
from paperkit.errors import require

PLAYERS = Population(map(str, range(60)))


def test_over_seeds_alone_it_is_welchs_interval():
    a, b = [0.71, 0.74, 0.72], [0.60, 0.69, 0.66]
    expected = stats.ttest_ind(a, b, equal_var=False).confidence_interval()
    assert (Estimate.over_seeds(a) - Estimate.over_seeds(b)).interval[1:] == pytest.approx(tuple(expected))


def test_a_players_samples_count_as_one_player():
    values = np.random.default_rng(0).normal(size=60)
    once, tenfold = (
        PLAYERS.estimate([Scored(np.repeat(np.arange(60), n), share(np.repeat(values, n)))]) for n in (1, 10)
    )
    assert tenfold.interval == pytest.approx(once.interval)
    assert once.interval.high - once.value == pytest.approx(1.96 * stats.sem(values), rel=0.1)


def test_a_difference_is_paired_and_seeds_widen_it():
    values = np.random.default_rng(0).normal(size=60)

    def shifted(*shifts):
        return PLAYERS.estimate(Scored(np.arange(60), share(values + shift)) for shift in shifts)

    assert (shifted(0.01, 0.01, 0.01) - shifted(0)).interval == pytest.approx((0.01, 0.01, 0.01))
    assert (shifted(0, 0.01, 0.02) - shifted(0)).interval.low < 0


def test_with_no_true_difference_few_claims_hold():
    rng, claim, held = np.random.default_rng(0), verdicts.Claim("", "", ""), 0
    for _ in range(1000):
        drawn = rng.normal(size=2)  # what the choice of players adds to each model
        a, b = (Estimate.over_seeds(luck + rng.normal(0, 2, 3), rng.normal(size=200)) for luck in drawn)
        claim.above(0, a - b, "")
        held += claim.verdict == verdicts.HOLDS
    assert 5 < held < 45


def test_the_spread_of_seeds_is_pooled():
    spread = seed_spread([[0, 1, 2], [10, 11, 12]])
    assert spread.low < spread.value == pytest.approx(1) and spread.high > 2


def test_scores_match_the_libraries():
    rng = np.random.default_rng(0)
    first, weights, counts = rng.integers(4, size=300), rng.integers(3, size=300), rng.poisson(4, 300) + 1
    second = np.where(rng.random(300) < 0.5, first, rng.integers(6, size=300))
    expected = adjusted_rand_score(np.repeat(first, weights), np.repeat(second, weights))
    assert rand_index(first, second)(weights) == pytest.approx(expected)
    sample, grid = np.repeat(counts, weights), np.arange(60)
    gaps = stats.ecdf(sample).cdf.evaluate(grid) - stats.geom(1 / sample.mean()).cdf(grid)
    assert geometric_distance(counts)(weights) == pytest.approx(np.abs(gaps).max())


@pytest.mark.parametrize(
    ("ends", "above", "below"),
    [
        ((1, 2), "HOLDS", "FAILS"),
        ((-2, -1), "FAILS", "HOLDS"),
        ((-1, 1), "OPEN", "OPEN"),
        ((np.nan, 1), *["UNTESTED"] * 2),
    ],
)
def test_verdicts(ends, above, below):
    claims = verdicts.Claims()
    for side in ("above", "below", "above"):  # again, as when a cell is rerun
        with claims.test("paper", "1", side) as claim:
            getattr(claim, side)(0, Interval(np.mean(ends), *ends), "measure")
    assert claims.table()["verdict"].tolist() == [getattr(verdicts, above), getattr(verdicts, below)]


def test_a_claim_that_cannot_be_tested_says_why():
    claims = verdicts.Claims()
    with claims.test("paper", "1", "words"):
        require(False, "No clock.")
    with claims.test("paper", "1", "others") as claim:
        claim.above(0, PLAYERS.estimate([Scored(np.arange(5), share(np.ones(5)))]), "measure")
    assert claims.table()["measured"].tolist() == ["No clock.", "An interval needs 20 players, and 5 are scored."]


def test_pairing_by_seed_cancels_what_the_seeds_share():
    before, after = Estimate.over_seeds([0.2, 0.5, 0.8]), Estimate.over_seeds([0.31, 0.59, 0.9])
    paired, expected = after.paired_minus(before).interval, stats.ttest_rel(after.by_seed, before.by_seed)
    assert paired == pytest.approx((0.1, *expected.confidence_interval()))
    assert (after - before).interval.low < 0 < paired.low


def test_an_interval_stops_at_what_the_score_can_reach():
    seeds = [Scored(np.arange(60), share(np.full(60, value))) for value in (0.7, 0.9, 1.0)]
    free, bounded = PLAYERS.estimate(seeds).interval, PLAYERS.estimate(seeds, most=1).interval
    assert free.high > 1 and bounded == (free.value, free.low, 1)
