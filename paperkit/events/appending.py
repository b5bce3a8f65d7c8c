"""Later files' events, added to a stored log, with the result of reading all the files together.

Files can change how earlier ones are read: they can link two ids, repeat an event, or rename a column. So this gives up
at any sign of that, and the caller reads them all.
"""

import tempfile
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from paperkit import store
from paperkit.errors import PaperkitError
from paperkit.events.coverage import VISITS
from paperkit.events.ingestion import NEVER_TIMED, NONE_NEARBY, ingest
from paperkit.events.partitions import PLAYERS, PartitionIndex, count_players, rows_for, write_partition
from paperkit.events.stages import group_and_sort
from paperkit.events.tracking import checked_coverage
from paperkit.readers.attributes import ATTRIBUTES
from paperkit.readers.containers.tables import Table
from paperkit.readers.installs import INSTALLS
from paperkit.readers.names import FILE
from paperkit.readers.read_report import ReadReport
from paperkit.readers.respellings import merge_spellings

_ALIKE = ("layout", "columns", "timezone", "local_epochs", "attributes")


def append(
    earlier: Path,
    read: Callable[[ReadReport], list[Table]],
    read_report: ReadReport,
    only: Collection[str],
    folder: Path,
) -> bool:
    """Whether the joined log was written to `folder`. Of its report, only the counts and the coverage are updated."""
    stored, described = store.read_json(earlier / "log.json"), read_report.description
    report = stored["report"]
    if _depends_on_other_rows(report):
        return False
    day_first = report["day_first"] if described.day_first is None else described.day_first
    own = ReadReport(replace(described, day_first=day_first, complete=True))
    kinds = {field["column"]: field["kind"] for field in stored["fields"]}
    with tempfile.TemporaryDirectory(dir=folder) as temporary:
        (later := Path(temporary) / "log").mkdir()
        try:
            found = ingest(read(own), "the new files", own, later, Path(temporary), kinds, only)
        except (PaperkitError, pl.exceptions.PolarsError):  # if it is a mistake, reading them all names it
            return False
        old, new = (PartitionIndex(each, pl.read_parquet(each / PLAYERS, glob=False)) for each in (earlier, later))
        if not _is_read_alike(stored, found) or _touches_earlier_rows(old, new, read_report):
            return False
        _write_events(old, new, report, read_report, folder)
        visits, attributes, installs = (
            pl.concat((pl.read_parquet(each / name, glob=False) for each in (earlier, later)), how="diagonal")
            for name in (VISITS, ATTRIBUTES, INSTALLS)
        )
    visits.group_by("player", "hour").agg(pl.sum("events"), pl.max("last")).write_parquet(folder / VISITS)
    attributes.group_by("player").agg(pl.all().drop_nulls().first()).write_parquet(folder / ATTRIBUTES)
    installs.group_by("player").min().write_parquet(folder / INSTALLS)
    checked_coverage(earlier, stored["files"], outdated := ReadReport(described), {})
    stored["files"] |= found["files"]
    coverage = checked_coverage(folder, stored["files"], notices := ReadReport(described), {})
    report |= {
        "rows": report["rows"] + found["report"]["rows"],
        "event_counts": dict(Counter(report["event_counts"]) + Counter(found["report"]["event_counts"])),
        "coverage": coverage.to_dict(),
        "integer_ids": report["integer_ids"] and found["report"]["integer_ids"],
        "repairs": [text for text in report["repairs"] if text not in outdated.repairs] + notices.repairs,
    }
    store.write_json(folder / "log.json", stored)
    return True


def _depends_on_other_rows(report: dict[str, Any]) -> bool:
    """Names are respelt, and missing times filled in, from a player's rows in any file."""
    return bool(
        report["merged_names"] or report["events_without_time"] or {NEVER_TIMED, NONE_NEARBY} & {*report["dropped"]}
    )


def _is_read_alike(stored: dict[str, Any], found: dict[str, Any]) -> bool:
    old, new = stored["report"], found["report"]
    fields = {field["name"]: (field["kind"], field["spelling"]) for field in stored["fields"]}
    return (
        all(old[name] == new[name] for name in _ALIKE)
        and not (_depends_on_other_rows(new) or new["skipped_files"])
        and {*new["notes"]} <= {*old["notes"]}
        and new["event_counts"].keys() <= old["event_counts"].keys()
        and {*new["passive_events"]} <= {*old["passive_events"]}
        and new["event_counts"].keys() & {*old["passive_events"]} <= {*new["passive_events"]}
        and {*(found["needed"] or ())} <= {*(stored["needed"] or ())}
        and all(_fits(field, *fields.get(field["name"], ("", {}))) for field in found["fields"])
    )


def _fits(field: dict[str, Any], kind: str, spelling: dict[str, Any]) -> bool:
    return bool(field["kind"] == kind and field["spelling"] in ({}, spelling))


def _touches_earlier_rows(old: PartitionIndex, new: PartitionIndex, read_report: ReadReport) -> bool:
    """Whether an event may be a repeat, an id another spelling, or a partition too large."""
    before, after = (pl.concat(each.files()).select("player", "time", "event", "row") for each in (old, new))
    first = after.select(pl.min("time")).collect().item()
    if before.filter(pl.col("time") >= first).join(after, ["player", "time", "event"], how="semi").collect().height:
        return True
    rows = pl.concat(part.with_columns(pl.lit(name).alias(FILE)) for name, part in (("a", before), ("b", after)))
    names = pl.concat(each.locations.select("player") for each in (old, new)).unique()
    try:
        if merge_spellings(rows, names, ReadReport(read_report.description)) is not rows:
            return True
    except PaperkitError:
        return True
    largest = old.locations.group_by("partition").agg(pl.sum("events"))["events"].max()
    return bool(largest > 2 * rows_for(len(old.files()[0].collect_schema())))  # type: ignore[operator]


def _write_events(
    old: PartitionIndex, new: PartitionIndex, report: dict[str, Any], read_report: ReadReport, folder: Path
) -> None:
    """A player stays in their partition. New ones go to the last, or once that is half full to a new one."""
    files, tables = old.files(), []
    events = pl.concat(new.files()).with_columns(pl.col("row") + report["rows"]).collect()
    sizes = old.locations.group_by("partition").agg(pl.sum("events")).sort("partition")["events"]
    spare = len(files) - (sizes[-1] < rows_for(events.width) / 2)
    events = events.join(old.locations.select("player", "partition"), on="player", how="left")
    for number, file in enumerate([*files, files[0].clear()]):
        added = events.filter(pl.col("partition").fill_null(spare) == number).drop("partition")
        if not (part := pl.concat([file.collect(), added], how="diagonal")).height:
            continue
        is_changed = pl.col("player").is_in(added["player"].unique().implode())
        changed = group_and_sort(part.filter(is_changed), read_report.description.gap, report["passive_events"])
        part = pl.concat([part.filter(~is_changed), changed]).sort("player", maintain_order=True)
        write_partition(part, folder, number)
        tables.append(count_players(part, number))
    pl.concat(tables).sort("player").write_parquet(folder / PLAYERS)
