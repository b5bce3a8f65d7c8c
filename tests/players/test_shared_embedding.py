from types import SimpleNamespace

import pandas as pd

import paperkit as pk
from paperkit.commands.models import _in_rounds
from paperkit.events import partitions
from paperkit.runtime.distributed import ProcessGroup


def test_ranks_with_unequal_shares_embed_every_player_once(model, frame, monkeypatch):
    monkeypatch.setattr(partitions, "ROWS", 2200)
    log = pk.read_events(frame.reverse())
    ours, theirs = (list(model._vectors(log, ProcessGroup(rank, 2).shard)) for rank in (1, 0))
    assert 0 < len(ours) < len(theirs)
    sent = (piece.to_parquet() for piece in theirs)
    group = SimpleNamespace(all_gather_bytes=lambda message: [next(sent, b""), message])
    pd.testing.assert_frame_equal(pd.concat(_in_rounds(iter(ours), group)).sort_index(), model.embed(log))
