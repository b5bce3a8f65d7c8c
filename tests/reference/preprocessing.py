"""The plain preprocessing: pandas, with every document built as a string and then given to the tokenizer."""

import numpy as np
import pandas as pd
import polars as pl
from tokenizers import Tokenizer, models, pre_tokenizers

from paperkit.tokenizers.structured import GAP
from paperkit.tokenizers.text import SPECIALS, Bins


def read(path):
    events = pd.read_parquet(path).sort_values(["player", "time"], kind="stable", ignore_index=True)
    pause = events.groupby("player")["time"].diff()
    starts = pause >= pd.Timedelta(minutes=15)
    events["session"] = starts.groupby(events["player"]).cumsum()
    events[GAP] = pause.dt.total_seconds().mask(starts)
    return events


def common_values(training, name, most):
    values = training[["player", name]].explode(name).dropna().astype({name: str})
    counts = values.groupby(name)["player"].agg(["size", "nunique"]).query("`nunique` > 1")
    return counts.sort_values("size", ascending=False, kind="stable").index[:most].tolist()


def _word(text):
    return text.str.replace(r"\s+", "_", regex=True)


def text_ids(events, training, kinds, most):
    """Each player's token ids."""
    words = [*common_values(training, "event", most), *kinds]
    text = _word(events["event"])
    for name, kind in kinds.items():
        if kind == "number":
            bins = Bins.fit(pl.Series(training[name].dropna().to_numpy(float)), 16)
            value = pd.cut(events[name], [-np.inf, *bins.edges, np.inf], right=False, labels=bins.words).astype(
                "string"
            )
        elif kind == "list":
            value = events[name].map(lambda items: " ".join(map(str, items)) or None, na_action="ignore")
        else:
            value = _word(events[name])
        words += bins.words if kind == "number" else common_values(training, name, most)
        text += (f" {name} " + value).fillna("")
    vocabulary = dict.fromkeys([*SPECIALS, *_word(pd.Series(words))])
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(vocabulary)}, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    documents = (text + " [SEP]").groupby(events["player"]).agg(" ".join)
    ids = {}
    for first in range(0, len(documents), 100):  # all the encodings at once would not fit in memory
        some = documents[first : first + 100]
        for player, encoding in zip(some.index, tokenizer.encode_batch_fast(some.tolist()), strict=True):
            ids[player] = np.array(encoding.ids, np.int32)
    return ids


def structured_arrays(events, training, kinds, most):
    """Each event's rows in the category tables, and its standardised numbers."""
    categories, unseen = [], 1
    for name in ("event", *(name for name, kind in kinds.items() if kind != "number")):
        rows = {value: unseen + 1 + place for place, value in enumerate(common_values(training, name, most))}
        slots = [events[name]]
        if kinds.get(name) == "list":
            items = events[name].map(lambda items: list(map(str, items)), na_action="ignore")
            slots = [items.str[slot] for slot in range(min(16, int(training[name].str.len().max())))]
        categories += [slot.map(rows).fillna(unseen).where(slot.notna(), 0) for slot in slots]
        unseen += 1 + len(rows)
    names = [GAP, *(name for name, kind in kinds.items() if kind == "number")]
    numbers, fitted = (
        np.sign(part := frame[names].astype(float)) * np.log1p(part.abs()) for frame in (events, training)
    )
    return np.column_stack(categories).astype(np.int32), ((numbers - fitted.mean()) / fitted.std()).fillna(0).to_numpy()
