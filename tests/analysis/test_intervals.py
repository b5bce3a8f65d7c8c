import numpy as np
import pytest
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

from paperkit.analysis import intervals

RNG = np.random.default_rng(0)
TRUTH = RNG.integers(2, size=400)
SCORES = (TRUTH + RNG.normal(size=400)).round(1)  # with ties


def test_scores_match_the_libraries():
    weights = np.arange(400) % 3
    assert intervals.auroc(TRUTH, SCORES)(weights) == pytest.approx(roc_auc_score(TRUTH, SCORES, sample_weight=weights))
    assert intervals.spearman(TRUTH, SCORES)(np.ones(400)) == pytest.approx(spearmanr(TRUTH, SCORES).statistic)


def test_a_paired_interval_sees_a_gain_that_the_separate_ones_hide():
    scores = {"base": intervals.auroc(TRUTH, SCORES), "better": intervals.auroc(TRUTH, SCORES + 0.05 * TRUTH)}
    base, better = intervals.compare(scores, 400, "base", "auroc").itertuples()
    assert better.auroc_low < base.auroc < better.auroc < base.auroc_high
    assert better.gain_low > 0


def test_deciles():
    table = intervals.by_decile((np.arange(100) >= 80).astype(int), np.arange(100) / 100)
    assert table["lift"].tolist() == [5, 5, *[0] * 8]
    assert table["captured"].tolist() == [0.5, *[1] * 9]
