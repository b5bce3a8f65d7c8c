"""Raw tables to the files of an EventLog, with a count of every row that was not kept."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import polars as pl

from paperkit.errors import ColumnError, PaperkitError, listing
from paperkit.events import stages
from paperkit.events.coverage import VISITS, hourly_visits
from paperkit.events.empty_files import count_files
from paperkit.events.folding import fold_parameters, fold_parts
from paperkit.events.identities import has_links, link_players, without_zero
from paperkit.events.partitions import partition_by_player, write_partitions
from paperkit.events.repeats import overlap_marks
from paperkit.events.revenue import write_revenue
from paperkit.events.splits import draws
from paperkit.events.tracking import checked_coverage
from paperkit.readers.attributes import ATTRIBUTES, is_platform, read_attributes, set_aside, with_attributes
from paperkit.readers.cells import normalised_text
from paperkit.readers.columns import Roles
from paperkit.readers.containers.tables import Table, without_maps
from paperkit.readers.description import Description, advice
from paperkit.readers.event_types import as_stored, by_source, check_events, passive_events
from paperkit.readers.fields import MODELLED, Field, infer_fields
from paperkit.readers.guessing import guess_columns
from paperkit.readers.hindsight import without_hindsight
from paperkit.readers.installs import INSTALLS, install_columns, read_installs
from paperkit.readers.joining import Joined, join_tables
from paperkit.readers.keys import NOT_A_PLAYER
from paperkit.readers.names import DEPTH, FILE, FROM_BELOW, KEY, KEYS, words
from paperkit.readers.profiling import OWNER
from paperkit.readers.read_report import ReadReport
from paperkit.readers.respellings import merge_spellings
from paperkit.readers.time_checks import (
    WRITTEN,
    check_finest_clock,
    check_times,
    find_time_parser,
    newest_first,
    without_untimed_blocks,
)
from paperkit.readers.times import PLAUSIBLE, TimeParser

NEVER_TIMED = "no time in any of the player's rows"
NONE_NEARBY = "no time, nor any nearby"
_FEW = 3  # events with no time, which even a tiny log may have
_ENVIRONMENT = re.compile(r"(^|_)env(ironment)?(_name)?$")


def ingest(
    tables: list[Table],
    label: str,
    read_report: ReadReport,
    folder: Path,
    scratch: Path,
    kinds: dict[str, str] | None = None,
    only: Collection[str] | None = None,
) -> dict[str, Any]:
    """Writes the events, and returns the report and the fields. `kinds` are fixed for those fields that there are.

    With `only`, no other field is stored, nor anything that scoring has no use for.
    """
    told = described = read_report.description
    if not any(table.height for table in tables):
        raise _nothing_in(label, tables, read_report)
    joined = join_tables(without_maps(tables, read_report), read_report)
    columns, broken_before = joined.columns, read_report.broken_lines
    main, time_column = joined.roles[0], columns["time"][0]
    parser = find_time_parser(joined.rows, time_column, read_report, main.layout.local_epochs)
    rows = _with_times(joined.rows, parser, scratch, is_cheap=len(tables) == 1)
    total = _height(rows) + broken_before
    rows = _one_row_an_event(rows, joined, scratch)
    folded = total - broken_before - _height(rows)
    rows = without_zero(rows, read_report)
    if is_linked := has_links(rows):
        rows = _written_down(link_players(rows, read_report), scratch / "linked.parquet")
    identified, nobodys, dropped = _identified(rows)
    identified = check_times(identified, time_column, parser, read_report)
    _check_mostly_timed(identified, max(tables, key=lambda table: table.height), main, read_report)
    identified, untimed = without_untimed_blocks(identified, read_report)
    as_written, sent = by_source(identified, described)
    identified, counted = _in_one_spelling(as_written, read_report)
    is_respelt = identified is not as_written

    event_counts = dict(counted.group_by("event").agg(pl.sum("len")).sort("event").rows())
    check_events(list(event_counts), label, read_report)
    passive = passive_events(list(event_counts), sent, joined, read_report)
    played = identified.filter(~pl.col("event").is_in(passive)) if passive else identified
    pl.concat(map(hourly_visits, (played, *nobodys))).write_parquet(folder / VISITS)
    retained = stages.retain_events(identified, described.events)
    sizes = stages.retain_events(counted.lazy(), described.events).group_by("player").agg(pl.sum("len")).collect()
    if sizes.is_empty():
        raise PaperkitError(f"{label} has no events with a player in {listing(columns['player'])}. Check the export.")
    names, given = [name for name in rows.collect_schema() if name not in KEYS and not name.startswith(" ")], []
    if described.attributes:
        table = read_attributes(Path(described.attributes), columns["player"], scratch, read_report)
        retained, given = with_attributes(retained, table, sizes["player"], read_report), table.columns[1:]
    owned = retained.with_columns(pl.col("player").hash().alias(OWNER))
    if kinds:
        fixed = {name: kind for name, kind in kinds.items() if name in (*names, *given)}
        read_report.description = described = replace(described, kinds=fixed)
    fields = infer_fields(owned, [*names, *given], joined.envelope, parser, read_report)
    fields, attributes = set_aside(retained, fields, given, replace(described, kinds=_kept(described) | told.kinds))
    fields = without_hindsight(retained, fields, described.asked_for)
    _check_environments(retained, fields, read_report)
    if only is not None:
        fields = [f if f.column in only else replace(f, kind="ignore", reason="no model reads it") for f in fields]
        attributes = attributes.select("player", *filter(is_platform, attributes.columns))
    attributes.write_parquet(folder / ATTRIBUTES)
    installed = install_columns([name for name in (*names, *given) if name not in told.unwanted], main.layout)
    read_installs(retained, installed, parser).write_parquet(folder / INSTALLS)
    files = count_files(played, tables, untimed, read_report)
    coverage = checked_coverage(folder, files, read_report, untimed if len(tables) == 1 else {})
    if len(tables) > 1:
        compared = [f.column for f in fields if f.kind in MODELLED and f.item is None and f.column in names]
        if (copy := overlap_marks(identified, total, compared, read_report)) is not None:
            identified, retained = identified.with_columns(copy), retained.with_columns(copy)
    if backwards := newest_first(identified, len(tables) == 1):
        read_report.note(
            f"The newest events come first in {listing(backwards, 3)}, so ties are read from the bottom up."
        )
        place = pl.when(pl.col(FILE).is_in(backwards)).then(-pl.col("row").cast(pl.Int64))
        retained = retained.with_columns(place.alias(FROM_BELOW))
    buckets = partition_by_player(stages.drop_fields(retained, fields), sizes, scratch)
    events = [stages.convert_values(bucket, fields, described.dictionary) for bucket in buckets]
    if not described.time:
        clocks = [field.name for field in fields if field.kind == "clock"]
        check_finest_clock(pl.concat(events), clocks, time_column, label)
    passive = as_stored(passive, list(event_counts), described)
    players, counts, left_out = write_partitions(events, described.gap, passive, folder)
    if players.is_empty():
        raise PaperkitError(f"The time column {time_column!r} of {label} is empty. Name another column.")
    report: dict[str, Any] = {"revenue": None, "revenue_note": "it was not read."}
    if only is None:
        own = [field for field in fields if field.column in names]
        _write_raw_sample(identified.select("row", "player", "time", "event", *names), players, own, folder)
        timed = identified.drop_nulls("time").select("player").unique()  # a sheet's row of totals has no time
        report = write_revenue(
            identified.join(timed, on="player", how="semi") if counts["never timed"] else identified,
            own,
            joined,
            folder,
        )

    dropped |= {
        "part of an event on another row": folded,
        "a broken line": read_report.broken_lines,
        "not among the events to keep": sum(event_counts.values()) - int(sizes["len"].sum()),
        "delivered again": counts["redelivered"],
        NEVER_TIMED: counts["never timed"],
        NONE_NEARBY: sum(untimed.values()),
    }
    report = _of_tables(joined) | {"rows": total} | _of_rows(dropped, counts, read_report) | report
    report |= {"attributes": given, "merged_names": is_linked or is_respelt}
    report |= {"event_counts": dict(Counter(event_counts) - left_out), "passive_events": passive}
    report |= {"fields_per_event": _fields_per_event(retained, fields)}
    report |= {"timezone": parser.timezone, "local_epochs": parser.local_epochs}
    is_text = not read_report.text_columns.isdisjoint(columns["player"])
    is_whole = (players["player"].cast(pl.Int64, strict=False).cast(pl.String)).eq_missing(players["player"]).all()
    report |= {
        "coverage": coverage.to_dict(),
        "integer_ids": is_whole and not is_text,
        "day_first": read_report.day_first,
    }
    needed = None if only is None else joined.needed_for([*only, *attributes.columns[1:], *installed])
    return {"report": report, "fields": [asdict(field) for field in fields], "files": files, "needed": needed}


def _kept(described: Description) -> dict[str, str]:
    return {name: kind for name, kind in described.kinds.items() if kind != "ignore"}


def _of_tables(joined: Joined) -> dict[str, Any]:
    main, columns = joined.roles[0], joined.columns
    return {
        "layout": main.layout.name,
        "tables": len(joined.roles),
        "columns": {role: names[0] if len(names) == 1 else names for role, names in columns.items()},
        "columns_differ": any(own[role] != main[role] for own in joined.roles for role in ("player", "time")),
    }


def _of_rows(dropped: dict[str, int], counts: Counter[str], read_report: ReadReport) -> dict[str, Any]:
    return {
        "dropped": {reason: count for reason, count in dropped.items() if count},
        "events_without_time": counts["untimed"],
        "identical_rows": counts["identical"],
        "out_of_order": counts["backwards"] / max(1, counts["pairs"]),
        "encodings": sorted(read_report.encodings),
        "skipped_lines": dict(read_report.skipped_lines),
        "skipped_files": read_report.skipped_files,
        "notes": read_report.notes,
        "repairs": read_report.repairs,
    }


def _nothing_in(label: str, tables: list[Table], read_report: ReadReport) -> PaperkitError:
    if read_report.broken_lines:
        return PaperkitError(f"{label} has no events: all its lines are broken. {read_report.notes[-1]}")
    if tables:
        return PaperkitError(f"{label} has no events: it is empty but for a header. Export it again.")
    skipped = "; ".join(f"{name}: {reason}" for name, reason in list(read_report.skipped_files.items())[:5])
    if set(read_report.skipped_files.values()) <= {"empty"}:
        return PaperkitError(f"{label} is empty. Export it again.")
    return PaperkitError(f"There are no log files in {label} ({skipped}).")


def _with_times(rows: pl.LazyFrame, parser: TimeParser, scratch: Path, is_cheap: bool) -> pl.LazyFrame:
    """Many passes follow, so parsed times and joined tables are written down once."""
    dtype = rows.collect_schema()[WRITTEN]
    rows = rows.with_row_index("row").with_columns(time=parser.read(pl.col(WRITTEN), dtype))
    return rows if is_cheap and dtype.is_temporal() else _written_down(rows, scratch / "joined.parquet")


def _written_down(rows: pl.LazyFrame, path: Path) -> pl.LazyFrame:
    rows.sink_parquet(path, compression="lz4", statistics=False)
    return pl.scan_parquet(path, glob=False, hive_partitioning=False)


def _height(rows: pl.LazyFrame) -> int:
    return int(rows.select(pl.len()).collect().item())


def _one_row_an_event(rows: pl.LazyFrame, joined: Joined, scratch: Path) -> pl.LazyFrame:
    if KEY in rows.collect_schema():
        rows = fold_parameters(rows, joined.parameter_field, scratch)
    return fold_parts(rows, scratch) if DEPTH in rows.collect_schema() else rows


def _identified(rows: pl.LazyFrame) -> tuple[pl.LazyFrame, list[pl.LazyFrame], dict[str, int]]:
    """The rows that have a player, any that should have one and have none, and how many are dropped."""
    nobody, is_other = pl.col("player").is_null(), pl.lit(False)
    if NOT_A_PLAYER in rows.collect_schema():
        is_other = pl.col(NOT_A_PLAYER).fill_null(False)
    if not (count := int(rows.select((nobody | is_other).sum()).collect().item())):
        return rows, [], {}
    lost = rows.filter(nobody & ~is_other & pl.col("time").is_between(*PLAUSIBLE))
    return rows.filter(~nobody & ~is_other), [lost], {"no player": count}


def _in_one_spelling(rows: pl.LazyFrame, read_report: ReadReport) -> tuple[pl.LazyFrame, pl.DataFrame]:
    """And the `len` of each `player` and `event`."""
    counted, merged = rows.group_by("player", "event").len().collect(), rows
    for column in ("player", "event"):
        merged = merge_spellings(merged, counted.select(column).unique(), read_report)
    return merged, counted if merged is rows else merged.group_by("player", "event").len().collect()


def _check_mostly_timed(rows: pl.LazyFrame, table: Table, roles: Roles, read_report: ReadReport) -> None:
    """An event with no time borrows its neighbour's, which is no basis for most of a log."""
    count, timed = rows.select(pl.len(), pl.col("time").count()).collect().row(0)
    if count - timed > max(_FEW, timed) and not read_report.description.skip_broken:
        raise ColumnError(
            f"Only {timed:,} of {count:,} events have a time in column {roles['time'][0]!r}. Name another column, or "
            f"{advice('skip_broken')} to give the rest their neighbours' times.",
            guess_columns(table, ["time"], list(roles.taken)),
        )


def _check_environments(rows: pl.LazyFrame, fields: list[Field], read_report: ReadReport) -> None:
    for name in (field.column for field in fields if _ENVIRONMENT.search(words(field.column))):
        cell = normalised_text(pl.col(name), rows.collect_schema()[name])
        found = rows.select(cell.drop_nulls().unique().sort()).collect().to_series()
        if len(found) > 1 and found.str.contains("(?i)^(prod|live|dev|stag|test|sandbox|qa)").any():
            read_report.repair(
                f"The log mixes {len(found)} environments, {listing(found, 5)}, and all are read. If some hold "
                "testers' play, export only the live one."
            )


def _write_raw_sample(rows: pl.LazyFrame, players: pl.DataFrame, fields: list[Field], folder: Path) -> None:
    """Figure 3 of player2vec shows these rows, so they hold no id, and no value of a field that is left out."""
    drawn = players["player"].gather(draws(players["player"], "sample").argsort()[:50])
    chosen = rows.filter(pl.col("player").is_in(drawn.implode())).select("row", "player").collect().sort("row")
    first = chosen.filter(pl.int_range(pl.len()).over("player") < 200)["row"]
    ignored = (field.column for field in fields if field.kind == "ignore")
    hidden = (pl.when(pl.col(name).is_not_null()).then(pl.lit("(hidden)")).alias(name) for name in ignored)
    sample = rows.filter(pl.col("row").is_in(first.implode())).with_columns(hidden).collect()
    alias = pl.format("player {}", pl.col("player").rank("dense").cast(pl.String).str.zfill(2))
    sample.with_columns(player=alias).sort("row").write_parquet(folder / "raw_sample.parquet")


def _fields_per_event(rows: pl.LazyFrame, fields: list[Field]) -> dict[str, float]:
    """The mean number of filled fields before and after the drop (player2vec §3.2)."""
    columns = list(dict.fromkeys(field.column for field in fields))
    filled = rows.select(pl.col("row", *columns).is_not_null().mean()).collect().row(0, named=True)
    kept = {field.column for field in fields if field.kind in MODELLED}
    return {
        "raw": round(sum(filled[column] for column in columns), 3),
        "kept": round(sum(filled[column] for column in columns if column in kept), 3),
    }
