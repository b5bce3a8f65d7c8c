"""The column-by-column preprocessing gives the ids and numbers of the plain one."""

import numpy as np
import pytest

from paperkit import read_events
from paperkit.events.splits import training_players
from paperkit.tokenizers.datasets import prepare_documents, prepare_sessions
from tests.reference import preprocessing as plain

KINDS = {"mode": "category", "tags": "list", "score": "number", "stars": "number"}


@pytest.mark.parametrize("seed", range(3))
def test_both_tokenizers_agree_with_pandas(tmp_path, events, seed):
    rng, n = np.random.default_rng(seed), 900

    def sometimes(values):
        return [value if rng.random() < 0.8 else None for value in values]

    events(
        [f"p{i}" for i in rng.integers(25, size=n)],
        rng.integers(400, size=n).tolist(),
        event=rng.choice(["game end", "start", "buy"], n),
        mode=sometimes(f"mode {i}" for i in rng.geometric(0.2, n)),
        tags=sometimes(rng.integers(12, size=size).tolist() for size in rng.integers(4, size=n)),
        score=sometimes(rng.normal(0, 50, n).round(1)),
        stars=rng.integers(4, size=n),
    ).write_parquet(path := tmp_path / "log.parquet")
    log, table = read_events(path), plain.read(path)

    def training(dataset):
        return table[table["player"].isin(training_players(dataset.tokens.samples).to_list())]

    documents = prepare_documents(log, 0.33, values_per_field=8)
    ids = plain.text_ids(table, training(documents), KINDS, 8)
    assert documents.tokens.samples["player"].to_list() == list(ids)
    np.testing.assert_array_equal(documents.tokens["ids"], np.concatenate(list(ids.values())))

    sessions = prepare_sessions(log, 0.1, 0.1, values_per_field=8)
    categories, numbers = plain.structured_arrays(table, training(sessions), KINDS, 8)
    assert sessions.tokens.lengths.tolist() == table.groupby(["player", "session"]).size().tolist()
    np.testing.assert_array_equal(sessions.tokens["categories"], categories)
    np.testing.assert_allclose(sessions.tokens["numbers"], numbers, atol=1e-4)
