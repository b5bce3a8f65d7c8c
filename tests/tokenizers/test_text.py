import numpy as np
import polars as pl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from tokenizers import Tokenizer

from paperkit import read_events
from paperkit.tokenizers.text import CLS, SEP, SPECIALS, UNK, Bins, Role, TextTokenizer

AWKWARD = ["[MASK]", "a [SEP] b", "two words", "tab\tand\nline", "no\u00a0break", "1.5x", "[PAD][CLS]", "日本 語"]


def test_an_event_reads_as_name_fields_and_separator(events):
    log = read_events(events("aabb", event=["game end", "go"] * 2, score=[5, None] * 2, tags=[["x", "y z"], []] * 2))
    tokenizer, (frame,) = TextTokenizer.fit(log), log.partitions()
    assert tokenizer.join_events(frame).row(0) == ("a", "game_end score 5 tags x y_z [SEP] go [SEP]")
    assert [Role(role).name[0] for role in tokenizer.encode(frame)[1]["roles"][:9]] == list("EFVFVVSES")


@pytest.mark.parametrize("value", AWKWARD)
def test_an_awkward_value_stays_one_ordinary_token(events, value):
    frame = events("aabb", event=[value, "e"] * 2).with_columns(pl.Series(value, [value, "other"] * 2))
    log = read_events(frame)
    tokenizer, (part,) = TextTokenizer.fit(log), log.partitions()
    ids = tokenizer.tokenizer.encode(tokenizer.join_events(part.head(1))["text"][0]).ids
    assert ids == [CLS, ids[1], ids[1], ids[1], SEP]
    assert ids[1] >= len(SPECIALS)
    assert tokenizer.encode(part.head(1))[1]["ids"].tolist() == ids[1:]


def test_stored_ids_equal_the_saved_tokenizer_on_the_text(log, documents):
    saved = Tokenizer.from_file(str(documents.folder / "tokenizer.json"))
    texts = pl.concat(documents.tokenizer.join_events(part) for part in log.partitions())
    encodings = saved.encode_batch(texts["text"].to_list(), add_special_tokens=False)
    assert texts["player"].equals(documents.tokens.samples["player"])
    assert [len(encoding) for encoding in encodings] == documents.tokens.lengths.tolist()
    assert np.array_equal(np.concatenate([encoding.ids for encoding in encodings]), documents.tokens["ids"])


def test_one_players_own_value_is_unknown(events):
    log = read_events(events("aaabb", note=["mine", "mine", "ours", "ours", "ours"]))
    tokenizer = TextTokenizer.fit(log).tokenizer
    assert tokenizer.encode("mine").ids[1] == UNK != tokenizer.encode("ours").ids[1]


@given(st.lists(st.floats(-1e12, 1e12), max_size=60))
@example([0.0] * 500 + [float(i) for i in range(1, 20)])
@example([1.7e9 + i for i in range(40)])
def test_bins_keep_order_and_tell_different_values_apart(values):
    column = pl.Series("x", sorted(values), pl.Float64)
    bins = Bins.fit(column, 8)
    places = [bins.words.index(word) for word in bins.word(column)]
    assert places == sorted(places)
    assert len(set(bins.words)) == len(bins.words) <= 8
    assert (len(set(places)) > 1) == (len(set(values)) > 1)
