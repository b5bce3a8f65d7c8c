"""JSON lines, with every value read as text so that long ids survive and a late key is not lost."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from paperkit.errors import PaperkitError

_BATCH = 50_000


def scan_json_lines(path: Path, scratch: Path, name: str) -> pl.LazyFrame:
    records = _records(path, name)
    parts: list[pl.LazyFrame] = []
    while batch := list(islice(records, _BATCH)):
        keys = dict.fromkeys((key for record in batch for key in record), pl.String)
        part = scratch / f"{len(parts)}.parquet"
        pl.DataFrame(batch, schema=keys).write_parquet(part)
        parts.append(pl.scan_parquet(part, glob=False))
    return pl.concat(parts, how="diagonal")


def _records(path: Path, name: str) -> Iterator[dict[str, str]]:
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
    with path.open(encoding="utf-8") as file:
        for number, line in enumerate(file, start=1):
            if not line.strip():
                continue
            try:
                record = decoder.decode(line)
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise PaperkitError(f"Line {number} of {name} is not one whole JSON object. Mend or remove it.")
            yield dict(_flat(record))


def _flat(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
