"""`read_events`: any source to an EventLog in the store, with a count of every row that was not kept."""

import hashlib
import math
import os
import tempfile
from dataclasses import asdict, replace
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from paperkit import store
from paperkit.errors import PaperkitError, listing
from paperkit.events import stages
from paperkit.events.cells import as_text
from paperkit.events.columns import find_columns
from paperkit.events.description import Description, load_description
from paperkit.events.fields import Field, infer_fields
from paperkit.events.files import find_files, flatten, folder_columns, scan_files
from paperkit.events.log import EventLog
from paperkit.events.splits import draws
from paperkit.events.times import as_time, check_finest_clock, check_times

if TYPE_CHECKING:
    import pandas as pd

_PARTITION_ROWS = 500_000
_RESERVED = (*stages.KEYS, "session", "partition")


def read_events(
    source: "str | os.PathLike[str] | pl.DataFrame | pd.DataFrame",
    *,
    player: str | None = None,
    time: str | None = None,
    event: str | None = None,
) -> EventLog:
    """Read a file, a folder, a glob, a `.toml` description or a frame. Columns that are not named are detected."""
    description = Description()
    files: list[Path] = []
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if path.suffix.lower() == ".toml" and path.is_file():
            path, description = load_description(path)
        files = find_files(path)
        label, content = path.name, store.digest(store.file_digest(files), [*map(folder_columns, files)])
    else:
        frame = _as_polars(source)
        hashes = frame.hash_rows().to_numpy().tobytes()
        label, content = "the frame", store.digest(str(frame.schema), hashlib.sha256(hashes).hexdigest())
    description = replace(
        description,
        player=player or description.player,
        time=time or description.time,
        event=event or description.event,
    )
    fingerprint = store.digest(content, asdict(description))

    def build(folder: Path) -> None:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            try:
                raw = scan_files(files, Path(scratch)) if files else flatten(frame.lazy())
                stored = _ingest(raw, description, label, folder, Path(scratch))
            except pl.exceptions.PolarsError as error:
                cause = str(error).splitlines()[0]
                raise PaperkitError(f"Cannot read {label} as a table of events: {cause}") from error
        store.write_json(
            folder / "log.json", {"fingerprint": fingerprint, "description": asdict(description), **stored}
        )

    return EventLog(store.entry(f"cache/logs/{store.digest(fingerprint, store.source_digest('events/*.py'))}", build))


def _as_polars(frame: "pl.DataFrame | pd.DataFrame") -> pl.DataFrame:
    if isinstance(frame, pl.DataFrame):
        return frame
    try:
        return pl.from_pandas(frame, include_index=any(frame.index.names))
    except (AttributeError, TypeError, ValueError) as error:
        raise PaperkitError(f"Pass a path, or a pandas or polars frame with one type a column: {error}") from None


def _ingest(raw: pl.LazyFrame, description: Description, label: str, folder: Path, scratch: Path) -> dict[str, Any]:
    columns = find_columns(raw.collect_schema().names(), description, label)
    check_times(raw, columns["time"], description.time_format, label)
    rows = _with_keys(raw, columns, description.time_format)
    candidates = [name for name in rows.collect_schema() if name not in stages.KEYS]
    identified = rows.drop_nulls("player")
    _check_events(identified, description, label)
    retained = stages.retain_events(identified, description.events)
    counts = [int(frame.select(pl.len()).collect().item()) for frame in (rows, identified, retained)]
    if not counts[-1]:
        raise PaperkitError(f"{label} has no events with a player in column {columns['player']!r}. Check the export.")
    fields = infer_fields(retained, candidates, description)
    events = stages.convert_values(stages.drop_fields(retained, fields), fields, description.dictionary)
    if not description.time:
        check_finest_clock(events, [field.name for field in fields if field.kind == "clock"], columns["time"], label)
    players, untimed = _write_partitions(events, math.ceil(counts[-1] / _PARTITION_ROWS), folder, scratch)
    if players.is_empty():
        raise PaperkitError(f"The time column {columns['time']!r} of {label} is empty. Name another column.")
    _write_raw_sample(identified, players, folder)
    kept = int(players["events"].sum())
    dropped = {
        "no player": counts[0] - counts[1],
        "not among the events to keep": counts[1] - counts[2],
        "no time in any of the player's rows": counts[2] - kept,
    }
    report = {
        "columns": columns,
        "rows": counts[0],
        "dropped": {reason: count for reason, count in dropped.items() if count},
        "events_without_time": untimed - (counts[2] - kept),
        "fields_per_event": _fields_per_event(retained, fields),
    }
    return {"report": report, "fields": [asdict(field) for field in fields]}


def _with_keys(raw: pl.LazyFrame, columns: dict[str, str], time_format: str | None) -> pl.LazyFrame:
    """The three roles under their standard names, the row number, and the other columns as they came."""
    schema = raw.collect_schema()
    cells = {role: (pl.col(name), schema[name]) for role, name in columns.items()}
    others = {}
    for place, name in enumerate(schema):
        if name not in columns.values():
            free = name
            # polars takes "*" and "^...$" for patterns, not names
            while free in (*_RESERVED, "*", "") or free.endswith("$") or (free != name and free in schema):
                free += "_"
            others[free] = pl.nth(place)
    return raw.select(
        as_text(*cells["player"]).alias("player"),
        as_time(*cells["time"], time_format).alias("time"),
        (as_text(*cells["event"]).fill_null("unnamed") if "event" in cells else pl.lit("event")).alias("event"),
        *(cell.alias(name) for name, cell in others.items()),
    ).with_row_index("row")


def _check_events(rows: pl.LazyFrame, description: Description, label: str) -> None:
    if description.events is not None:
        present = sorted(rows.select("event").unique().collect()["event"])
        absent = [name for name in description.events if name not in present]
        others = [name for name in present if name not in description.events]
        # A rare event can be absent from a short log. It is a mistake if it looks misspelt, or if nothing is left.
        if unknown := [name for name in absent if others == present or get_close_matches(name, others, cutoff=0.8)]:
            raise PaperkitError(f"{label} has no event {listing(unknown)} to keep. Its events are {listing(present)}.")


def _write_partitions(events: pl.LazyFrame, count: int, folder: Path, scratch: Path) -> tuple[pl.DataFrame, int]:
    """Deal the rows out by player in one pass, then sort each pile. Returns the players, and the rows with no time."""
    ids = events.select("player").unique().collect()
    homes = ids.with_columns(partition=(draws(ids["player"], "partition") * count).astype("int64"))
    piles = scratch / "piles"
    events.join(homes.lazy(), on="player").sink_parquet(
        pl.PartitionBy(piles, key="partition", include_key=False), mkdir=True
    )
    players, untimed = [], 0
    for number, pile in enumerate(sorted(piles.iterdir())):
        rows = pl.concat(pl.read_parquet(path, glob=False, hive_partitioning=False) for path in pile.iterdir())
        untimed += rows["time"].null_count()
        ordered = stages.group_and_sort(rows)
        ordered.write_parquet(folder / f"part-{number:05}.parquet")
        players.append(ordered.group_by("player").agg(events=pl.len(), sessions=pl.col("session").n_unique()))
    table = pl.concat(players).cast({"events": pl.Int64, "sessions": pl.Int64}).sort("player")
    table.write_parquet(folder / "players.parquet")
    return table, untimed


def _write_raw_sample(rows: pl.LazyFrame, players: pl.DataFrame, folder: Path) -> None:
    drawn = players["player"].gather(draws(players["player"], "sample").argsort()[:50])
    sample = rows.filter(pl.col("player").is_in(drawn.implode())).collect().sort("row")
    sample.filter(pl.int_range(pl.len()).over("player") < 200).write_parquet(folder / "raw_sample.parquet")


def _fields_per_event(rows: pl.LazyFrame, fields: list[Field]) -> dict[str, float]:
    """The mean number of filled fields before and after the drop (player2vec §3.2)."""
    filled = rows.select(pl.all().is_not_null().mean()).collect().row(0, named=True)
    kept = {field.column for field in fields if field.kind not in ("ignore", "clock")}
    return {
        "raw": round(sum(filled[column] for column in {field.column for field in fields}), 3),
        "kept": round(sum(filled[column] for column in kept), 3),
    }
