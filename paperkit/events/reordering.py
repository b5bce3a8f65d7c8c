"""A log with its events in another order: disturbed as offline play would, or repaired from a second clock.

Events trade places inside their session and take over each other's times, so sessions and labels stay as they are.
"""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import numpy as np
import polars as pl

from paperkit import store
from paperkit.code_keys import Code
from paperkit.events.log import EventLog
from paperkit.events.partitions import PLAYERS, copy_partitions
from paperkit.readers.fields import Field

CLIENT = "client clock"
_UPLOAD, _UNSTAMPED = 8, 0.1


def disturbed(log: EventLog, share: float, clock: str | None = None) -> EventLog:
    """This `share` of the sessions upload eight events at a time, in random order.

    Each event carries the field `CLIENT`: the log's own `clock`, or else the time that it had before. In those
    sessions a tenth of the events lose it. A larger share disturbs the same sessions, and more.
    """

    def change(events: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
        session, place = events.select(_SESSION, pl.int_range(pl.len()).over(_SESSION).alias("place")).to_numpy().T
        is_offline, (lot, loss) = (rng.random(session[-1] + 1) < share)[session], rng.random((2, events.height))
        has_stamp = pl.Series(~is_offline | (loss >= _UNSTAMPED))
        events = events.with_columns(pl.when(has_stamp).then(pl.col(clock or "time")).alias(CLIENT))
        return _moved(events, np.lexsort((lot * is_offline, place // _UPLOAD, session)))

    fields = [*(field for field in log.fields if field.name != CLIENT), Field(CLIENT, CLIENT, "clock", "injected")]
    return _rewritten(log, change, fields, ("disturbed", share, clock))


def repaired(log: EventLog, clock: str) -> EventLog:
    """Each session sorted by the `clock`. An event with no stamp stays behind the one that it followed."""

    def change(events: pl.DataFrame, _: np.random.Generator) -> pl.DataFrame:
        stamp = pl.col(clock).forward_fill().backward_fill().over(_SESSION)
        order = events.select(pl.arg_sort_by(_SESSION, stamp, pl.int_range(pl.len()))).to_series()
        return _moved(events, order.to_numpy())

    return _rewritten(log, change, log.fields, ("repaired", clock))


_SESSION = pl.struct("player", "session").rle_id().cast(pl.Int64)


def _moved(events: pl.DataFrame, order: np.ndarray) -> pl.DataFrame:
    return events[order].with_columns(events["time"], events["row"])


def _rewritten(
    log: EventLog,
    change: Callable[[pl.DataFrame, np.random.Generator], pl.DataFrame],
    fields: list[Field],
    settings: tuple[object, ...],
) -> EventLog:
    fingerprint = store.digest(log.fingerprint, settings, Code((__name__,)).key())

    def build(folder: Path) -> None:
        changed = (change(events, np.random.default_rng(number)) for number, events in enumerate(log.partitions()))
        locations = copy_partitions(changed, folder)
        log.players.join(locations, on="player", maintain_order="left").write_parquet(folder / PLAYERS)
        log.raw_sample().write_parquet(folder / "raw_sample.parquet")
        about = {"description": asdict(log.description), "report": log.report, "fields": [*map(asdict, fields)]}
        store.write_json(folder / "log.json", {"fingerprint": fingerprint, **about})

    return EventLog(store.entry(f"cache/logs/{fingerprint}", build))
