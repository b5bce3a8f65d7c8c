import numpy as np
import pytest

import paperkit as pk
from paperkit.events.simulator import simulated_log
from paperkit.papers.profiles import SMOKE
from paperkit.players.transfer import Transfer


@pytest.fixture(scope="module")
def transfer():
    return Transfer.of(simulated_log(SMOKE.tasks.population))


def test_pretraining_sees_no_tested_player_and_nothing_after_the_cutoff(transfer):
    tokens = transfer.histories.tokens
    assert set(tokens.samples["player"]) == set(transfer.taught) and transfer.taught.intersection(transfer.tested).empty
    assert tokens["seconds"].max() < transfer.cutoffs["cutoff"].max().timestamp()


def test_a_few_labels_come_from_taught_players_and_have_both_sides(transfer):
    some = transfer.labelled(3, seed=0)
    assert len(some) < len(transfer.taught) and set(some.index) < set(transfer.taught)
    assert min((some == 0).sum().min(), (some == 1).sum().min()) == 5


def test_a_predictor_attributes_its_score_to_the_planted_field(predictor, played, truth, tmp_path):
    table = predictor.attribute(played.select(truth.index[:40]))
    by_field = table["attribution"].groupby(["player", "field"]).sum().unstack()
    assert by_field.std().idxmax() == "score"
    assert by_field["score"].corr(truth["skill"]) < -0.7
    predictor.save(tmp_path / "saved")
    again = pk.load(tmp_path / "saved").attribute(played.select(truth.index[:3]))
    np.testing.assert_allclose(again, table.loc[again.index], atol=1e-3)


@pytest.mark.parametrize("label", ["style", "even"])
def test_classes_and_numbers_are_attributed_too(taught, played, truth, label):
    predictor = taught(label)
    by_field = predictor.attribute(played.select(truth.index[:20]))["attribution"].groupby(["player", "field"]).sum()
    assert by_field.abs().groupby("field").mean().idxmax() == {"style": "event type", "even": "score"}[label]
