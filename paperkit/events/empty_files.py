"""An export that has died: the newest files of a series hold no events. An empty shard is in no series."""

import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

import numpy as np
import polars as pl

from paperkit.readers.containers.tables import Table
from paperkit.readers.names import FILE
from paperkit.readers.read_report import ReadReport

Files = dict[str, list[int]]  # each file's events of play, and the second of the last
_NO_PART_OF_A_DATE = re.compile(r"\bpart-\d+[^/]*$|[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|(\.[a-z]\w*)+$")
_BUSY, _TRICKLE = 20, 0.12  # events in a usual file, and the share of them that is next to none


def count_files(played: pl.LazyFrame, tables: list[Table], untimed: dict[str, int], read_report: ReadReport) -> Files:
    """A file that has lost most of its times counts as empty."""
    skipped = [name for name, reason in read_report.skipped_files.items() if "skip_files" not in reason]
    counts = pl.col("time").count().alias("count"), pl.col("time").dt.epoch("s").max()
    # With one table, that spares grouping the largest logs.
    ends = played.group_by(FILE).agg(counts) if len(tables) > 1 else played.select(pl.lit(tables[0].name), *counts)
    found = {name: [count, end] for name, count, end in ends.collect().rows() if count > untimed.get(name, 0)}
    return {name: found.get(name, [0, 0]) for name in (*(table.name for table in tables), *skipped)}


def newest_empty(files: Files, sound_until: datetime | None) -> Iterator[tuple[int, list[str]]]:
    """For each such series, its last second of play and its empty files. After `sound_until`, a trickle is none."""
    series: dict[str, dict[tuple[int, ...], list[str]]] = defaultdict(lambda: defaultdict(list))
    for name in files:
        stem = _NO_PART_OF_A_DATE.sub("", name)
        series[re.sub(r"\d+", "0", stem)][(*map(int, re.findall(r"\d+", stem)),)].append(name)
    limit = sound_until.timestamp() + 1 if sound_until else np.inf
    last = min(max(end for _, end in files.values()), limit)
    for periods in series.values():
        for order in (slice(None), slice(None, None, -1)):  # a date can end with its year
            names = [periods[key] for key in sorted(periods, key=lambda key: key[order])]
            counts = np.array([sum(files[name][0] for name in own) for own in names])
            ends = np.array([max(files[name][1] for name in own) for own in names])
            filled = np.flatnonzero(counts > np.where(ends > limit, _TRICKLE * np.median(counts), 0))
            if len(filled) < 2 or filled[-1] == len(names) - 1 or len(filled) <= 0.8 * filled[-1]:
                continue
            end = int(min(ends[filled[-1]], last))
            # Beside a series that goes on, one of rare events can have a quiet day.
            is_missed = end == int(last) or np.quantile(counts[filled], 0.1) >= _BUSY
            if is_missed and (np.diff(ends[filled]) >= 1800).mean() >= 0.8 and np.median(ends[filled]) <= end:
                yield end, [name for own in names[filled[-1] + 1 :] for name in own]
                break
