import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

from paperkit import read_events
from paperkit.analysis.baselines import constant_baseline, token_baselines
from paperkit.analysis.metrics import class_metrics, count_metrics, language_metrics, over_seeds
from paperkit.papers.profiles import SMOKE
from paperkit.training.engagement import score_outputs, session_targets


def test_class_metrics_match_scikit_learn():
    rng = np.random.default_rng(0)
    targets, outputs = rng.integers(0, 4, 300), rng.normal(size=(300, 4)) - [0, 0, 0, 9]  # one class is never predicted
    scores, guesses = score_outputs(outputs, targets), outputs.argmax(1)
    precision, recall, f1, _ = sk.precision_recall_fscore_support(targets, guesses, average="macro", zero_division=0)
    expected = {"accuracy": sk.accuracy_score(targets, guesses), "f1": f1, "precision": precision, "recall": recall}
    assert class_metrics(scores["confusion"]) == pytest.approx(expected)
    assert scores["loss"] == pytest.approx(
        sk.log_loss(targets, np.exp(outputs) / np.exp(outputs).sum(1, keepdims=True))
    )


def test_count_errors_are_in_sessions():
    found = count_metrics(np.log1p([1, 2, 7]), np.array([1, 2, 4]))
    assert found == pytest.approx({"mae": 1, "rmse": 3**0.5, "spearman": 1})
    assert np.isnan(count_metrics(np.ones(3), np.array([1, 2, 4]))["spearman"])


def test_perplexity_is_averaged_after_the_exponential():
    scores = [{"loss": loss, "masked": [1, 1, 1, 0], "correct": [1, 1, 0, 0]} for loss in (0.0, 2.0)]
    table = over_seeds(pd.DataFrame([{"model": "m", "seed": s["loss"], **language_metrics(s)} for s in scores])).iloc[0]
    assert table["perplexity"] == pytest.approx((1 + np.e**2) / 2)
    assert (table["cross_entropy_sd"], table["value_accuracy"]) == pytest.approx((2**0.5, 0))


def test_a_diverged_seed_does_not_vanish_from_the_mean():
    assert np.isnan(over_seeds(pd.DataFrame({"model": "m", "seed": [0, 1], "loss": [1, np.nan]}))["loss"].item())


def test_the_majority_row_scores_the_training_majoritys_share(sessions):
    objective = SMOKE.structformer.objective(sessions, "multiclass")
    fit, validation = (session_targets(sessions, objective)[sessions.tokens.in_split(s)] for s in ("fit", "validation"))
    expected = np.mean(validation == np.bincount(fit).argmax())
    assert constant_baseline(sessions, objective)["accuracy"].item() == pytest.approx(expected)


def test_the_lookup_solves_a_log_that_neighbours_determine(events):
    players = [f"p{i // 30}" for i in range(600)]
    log = read_events(events(players, event=list("abc") * 200, x=["u", None, None] * 200, y=[None, "v", "w"] * 200))
    table = token_baselines(SMOKE.player2vec.prepare(log), SMOKE.player2vec.objective).set_index("model")
    assert table.loc["Neighbour lookup", "field_accuracy"] == 1
    assert table.loc["Most frequent token", "value_accuracy"] == 0
    assert (
        table.loc["Most frequent of its role", "value_accuracy"] < table.loc["Neighbour lookup", "value_accuracy"] < 1
    )
