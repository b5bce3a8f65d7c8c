import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_html_repr, get_tags
from sklearn.utils.validation import check_is_fitted

import paperkit as pk
from paperkit.events.splits import draws


@pytest.fixture(scope="module")
def table(labels):
    return labels.assign(platform=1.0).sample(frac=1, random_state=0)


@pytest.fixture(scope="module")
def pipeline(played, labels, table):
    embedder = pk.PlayerEmbedder(played, labels, pk.PlayerModel(minutes=1))
    columns = make_column_transformer((embedder, ["player"]), ("passthrough", ["platform"]))
    whole = clone(make_pipeline(columns, LogisticRegression())).set_output(transform="pandas")
    whole.set_params(columntransformer__playerembedder__model__minutes=0.01)
    return whole.fit(table[:100], table["label"][:100])


@pytest.fixture(scope="module")
def embedder(pipeline):
    return pipeline[0].named_transformers_["playerembedder"]


def test_a_pipeline_scores_players_that_it_has_not_seen(pipeline, table):
    assert roc_auc_score(table["label"][100:], pipeline.predict_proba(table[100:])[:, 1]) > 0.75
    assert list(pipeline[-1].feature_names_in_) == list(pipeline[0].get_feature_names_out())


def test_the_model_sees_only_the_players_in_x_and_only_before_their_cutoffs(embedder, table):
    seen = embedder.model_._fitted.seen
    assert set(seen.players) == set(draws(pl.Series(table["player"][:100].to_list()), "seen"))
    assert not seen.past(pl.from_pandas(table))
    assert embedder.model_.get_params()["minutes"] == 0.01 and embedder.model._state is None


def test_rows_follow_x_and_stop_at_the_cutoffs(embedder, played, labels):
    ids = ["120", "003", "120"]
    found = embedder.transform(np.array(ids)[:, None])
    np.testing.assert_allclose(found, embedder.model_.embed(played, labels).loc[ids], atol=1e-4)
    assert not np.allclose(found, embedder.model_.embed(played).loc[ids], atol=1e-2)


@pytest.mark.parametrize(
    ("X", "message"),
    [([3], "no player '3'. Its ids look like '000'"), (["late"], "no cutoff"), (np.ones((2, 2)), "one column of")],
)
def test_what_is_no_column_of_known_ids_is_refused(embedder, X, message):
    with pytest.raises(pk.PaperkitError, match=message):
        embedder.transform(X)


def test_a_clone_has_the_settings_and_no_fit(embedder, model):
    with pytest.raises(NotFittedError):
        clone(embedder).transform(pd.Series(["000"]))
    assert clone(model).get_params() == model.get_params() and clone(model)._state is None
    with pytest.raises(pk.PaperkitError, match="no setting 'width'"):
        clone(model).set_params(width=3)
    with pytest.raises(pk.PaperkitError, match="minutes must be"):
        clone(model).set_params(minutes=-1)


def test_a_model_is_an_estimator(model):
    check_is_fitted(model)
    with pytest.raises(NotFittedError):
        check_is_fitted(clone(model))
    assert get_tags(model).requires_fit and "PlayerModel" in estimator_html_repr(model)
    assert json.dumps(clone(model).set_params(seed=np.int64(1), minutes=np.float32(2))._settings)


def test_an_embedder_takes_a_path_and_settings_for_its_default_model(frame, labels, tmp_path):
    frame.write_parquet(tmp_path / "log.parquet")
    embedder = pk.PlayerEmbedder(str(tmp_path / "log.parquet"), labels).set_params(model__minutes=0.001)
    assert len(clone(embedder).fit_transform(labels["player"][:40])) == 40
    assert "minutes=0.001" in repr(embedder) and "PlayerModel" in estimator_html_repr(embedder)
