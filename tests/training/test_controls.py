"""The variants that notebooks 06, 11 and 12 compare the papers' models with."""

from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch

from paperkit.analysis.run_scores import session_score, token_score
from paperkit.papers.profiles import SMOKE
from paperkit.players.embedding.histories import prepare_histories
from paperkit.players.embedding.pretraining import Pretraining
from paperkit.players.encoders import pretraining_spec
from paperkit.tokenizers.aggregates import field_aggregates
from paperkit.tokenizers.arrays import TokenArrays, owners_of
from paperkit.tokenizers.datasets import prepare_session_words
from paperkit.tokenizers.text import Role, TextTokenizer
from paperkit.training.batching import jittered
from paperkit.training.engagement import session_splits
from paperkit.training.masked_lm import jitter_events, mask_blocks, whole_documents
from paperkit.training.networks import build_task
from paperkit.training.runs import train

CPU = torch.device("cpu")


@pytest.mark.parametrize(("reach", "moves"), [(0, (0, 0)), (3, (1, 2)), (np.inf, (20, 39))])
def test_jitter_stays_within_its_sample_and_its_reach(reach, moves):
    lengths = np.array([40, 1, 25, 2])
    order = jittered(lengths, reach, np.random.default_rng(0))
    assert sorted(order) == list(range(68)) and (owners_of(lengths)[order] == owners_of(lengths)).all()
    assert moves[0] <= np.abs(order - np.arange(68)).max() <= moves[1]


def test_jittered_text_keeps_each_event_whole_with_its_masks(documents):
    text = mask_blocks(documents, whole_documents(documents, "fit")[np.arange(6)], 0.15, (0,))
    moved = jitter_events(text, 3, np.random.default_rng(0))

    def sentences(t):
        tokens = np.column_stack([owners_of(t.lengths), t.original, t.input_ids, t.mask])
        return Counter(part.tobytes() for part in np.split(tokens, np.flatnonzero(t.roles == Role.EVENT)))

    assert sentences(moved) == sentences(text) and (moved.original != text.original).mean() > 0.2


@pytest.mark.parametrize(("change", "scores_differ"), [({"jitter": 3.0}, False), ({"shuffled": True}, True)])
def test_jitter_is_for_training_and_shuffling_for_scoring_too(spec_of, change, scores_differ):
    spec = spec_of("Structformer-Small")
    tasks = [build_task(s, CPU) for s in (spec, replace(spec, objective=replace(spec.objective, **change)))]
    with torch.no_grad():
        plain, changed = ((task.batch(np.arange(30), 0).loss(), task.score("tune", 30)["loss"]) for task in tasks)
    assert (plain[0] != changed[0], plain[1] != changed[1]) == (True, scores_differ)


def test_only_the_leaked_control_trains_on_validation_players_and_never_on_a_scored_session(spec_of, sessions):
    objective, players = spec_of("LightGBM").objective, sessions.tokens.samples["player"].to_numpy()
    plain, leaked = (session_splits(sessions, replace(objective, leaked=share)) for share in (0, 0.5))
    assert not set(players[plain["fit"]]) & set(players[plain["validation"]])
    assert set(players[leaked["fit"]]) & set(players[leaked["validation"]])
    assert not set(leaked["fit"]) & set(leaked["validation"]) and set(leaked["validation"]) < set(plain["validation"])


def test_field_aggregates_see_fields_and_not_order(sessions):
    tokens, samples = sessions.tokens, np.arange(200)
    order = jittered(tokens.lengths, np.inf, np.random.default_rng(0))
    shuffled = TokenArrays(tokens.samples, tokens.offsets, {name: a[order] for name, a in tokens.arrays.items()})
    found = field_aggregates(tokens, sessions.tokenizer, samples)
    np.testing.assert_allclose(field_aggregates(shuffled, sessions.tokenizer, samples), found, atol=1e-6)
    names = [feature.name for feature in sessions.tokenizer.numerical]
    scores = tokens["numbers"][: tokens.offsets[200], names.index("score")]
    highest = (
        pl.DataFrame({"of": owners_of(tokens.lengths[:200]), "x": scores}).filter(pl.col("x") != 0).group_by("of").max()
    )
    np.testing.assert_array_equal(found[highest["of"], names.index("score") - len(names)], highest["x"])


def test_words_stand_for_the_same_sessions_splits_and_events(log, sessions):
    words = prepare_session_words(log, SMOKE.structformer.validation, SMOKE.structformer.tune, events=5)
    assert words.tokens.samples.drop("length").equals(sessions.tokens.samples.drop("length"))
    first = words.tokens.samples.row(0, named=True)
    events = log.select([first["player"]]).scan().filter(session=0).head(5).collect()
    spelt = [words.tokenizer.categorical[0].values[row - 2] for row in words.tokens["categories"][: first["length"], 0]]
    assert spelt.count("[SEP]") == events.height
    assert spelt[:3] == TextTokenizer.fit(log).join_events(events)["text"][0].split()[:3]


def test_scores_by_player_are_the_runs_own(spec_of):
    text, classes = train(spec_of("player2vec-small")), train(spec_of("MLP-Small", "multiclass"))
    validation, confusion = text.record["validation"], np.array(classes.record["validation"]["confusion"])
    assert token_score([text], "loss").value == pytest.approx(validation["loss"])
    assert token_score([text], "loss", split="fit").value == pytest.approx(text.record["fit"]["loss"])
    right = validation["correct"][Role.FIELD] / validation["masked"][Role.FIELD]
    assert token_score([text], "accuracy", Role.FIELD).value == pytest.approx(right)
    assert session_score([classes]).value == pytest.approx(confusion.trace() / confusion.sum())


@pytest.mark.parametrize("name", ["masked", "next_event", "contrastive"])
def test_each_objective_alone_learns_and_trains_only_its_own_head(log, name):
    objective = Pretraining(**{"contrastive": 0.0, "next_event": 0.0, name: 1.0})
    spec = pretraining_spec(prepare_histories(log.sample(players=120), 0.15), objective, 0, 0.02)
    task = build_task(spec, CPU)
    task.batch(np.arange(40), 0).loss().backward()
    heads = {"contrastive": task.project, "next_event": task.next_event_head} | dict(
        zip(["masked"], task.masked_heads, strict=False)
    )
    assert {key for key, head in heads.items() if next(head.parameters()).grad is not None} == {name}
    first, *_, last = train(replace(spec, optimisation=replace(spec.optimisation, evaluations=4))).record["curve"]
    assert last["train_loss"] < 0.95 * first["train_loss"]
