"""A log of events, written the ways that tools and people write one. The writers share no code with the reader."""

import csv
import gzip
import io
import json
import tarfile
import zipfile
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

import openpyxl
import pandas as pd
import polars as pl


@dataclass(frozen=True)
class Event:
    player: str
    time: datetime  # UTC, in whole seconds
    name: str
    fields: dict

    @property
    def epoch(self):
        return int(self.time.timestamp())

    @property
    def stamp(self):
        return f"{self.time:%Y-%m-%d %H:%M:%S}"


def _ga4_value(value):
    kind = {str: "string_value", int: "int_value", float: "double_value"}[type(value)]
    return {"string_value": None, "int_value": None, "double_value": None, kind: value}


def _snowplow_event(fields):
    return {"schema": "iglu:unstruct_event", "data": {"schema": "iglu:com.example/play", "data": fields}}


# An event and its number, to the record that the tool would export.
LAYOUTS = {
    "none": lambda e, n: {"User ID": e.player, "Timestamp": e.time.isoformat(), "Event": e.name, **e.fields},
    "player2vec": lambda e, n: {e.name: {"player_id": e.player, "server_time": e.epoch, **e.fields}},
    "ga4": lambda e, n: {
        "event_date": f"{e.time:%Y%m%d}",
        "event_timestamp": e.epoch * 10**6,
        "event_name": e.name,
        "event_params": [{"key": key, "value": _ga4_value(value)} for key, value in e.fields.items()],
        "user_id": "signed in",
        "user_pseudo_id": e.player,
        "device": {"category": ["mobile", "tablet"][n % 2]},
    },
    "amplitude": lambda e, n: {
        "user_id": e.player if n % 2 else None,
        "device_id": "a shared tablet" if n % 2 else e.player,
        "event_time": f"{e.stamp}.000000",
        "event_type": e.name,
        "event_properties": e.fields,
        "uuid": f"id-{n}",
    },
    "mixpanel": lambda e, n: {
        "event": e.name,
        "properties": {"time": e.epoch * 1000 ** (n % 2), "distinct_id": e.player, "$insert_id": f"i{n}", **e.fields},
    },
    "gameanalytics": lambda e, n: {
        "arrival_ts": e.epoch + 900,
        "data": {
            "category": "design",
            "event_id": e.name,
            "user_id": e.player,
            "client_ts": e.epoch,
            "custom_fields": e.fields,
        },
    },
    "unity": lambda e, n: {
        "ts": e.epoch * 1000,
        "userid": e.player,
        "type": "custom",
        "name": e.name,
        "custom_params": {key: str(value) for key, value in e.fields.items()},
    },
    "playfab": lambda e, n: {
        "FullName_Name": e.name,
        "Entity_Id": e.player,
        "Entity_Type": "title_player_account",
        "Timestamp": f"{e.time:%Y-%m-%dT%H:%M:%S}.0000000Z",
        "EventData": {"EventName": e.name, "Payload": e.fields},
    },
    "snowplow": lambda e, n: {
        "collector_tstamp": f"{e.time + timedelta(seconds=n % 3):%Y-%m-%d %H:%M:%S}",
        "event": "unstruct",
        "event_id": f"id-{n}",
        "user_id": e.player if n % 3 == 0 else None,
        "domain_userid": e.player if n % 3 == 1 else None,
        "network_userid": e.player if n % 3 == 2 else "third party",
        "unstruct_event": _snowplow_event(e.fields),
        "derived_tstamp": f"{e.stamp}.000",
        "event_name": e.name,
    },
    "segment": lambda e, n: {
        "type": "track",
        "event": e.name,
        "messageId": f"id-{n}",
        "userId": e.player if n % 2 else None,
        "anonymousId": "a shared tablet" if n % 2 else e.player,
        "timestamp": e.time.isoformat(),
        "context": {"app": {"version": f"1.{n % 2}"}},
        "properties": e.fields,
    },
    "posthog": lambda e, n: {
        "uuid": f"id-{n}",
        "event": e.name,
        "distinct_id": e.player,
        "person_id": f"person {e.player}",
        "timestamp": e.time.isoformat(),
        "properties": {"$os": ["iOS", "Android"][n % 2], **e.fields},
    },
    "appsflyer": lambda e, n: {
        "Install Time": "2017-01-01 00:00:00",
        "Event Time": e.stamp,
        "Event Name": e.name,
        "Event Value": e.fields,
        "Media Source": f"network {n % 2}",
        "AppsFlyer ID": "a shared tablet" if n % 2 else e.player,
        "Customer User ID": e.player if n % 2 else None,
    },
    "gameanalytics_warehouse": lambda e, n: {
        "event_dt": f"{e.time:%Y-%m-%d}",
        "event_client_ts": f"{e.stamp} UTC",
        "user_id": e.player,
        "player_id": f"game 1, {e.player}",
        "event_id_01": e.name.partition(":")[0],
        "event_id_02": e.name.partition(":")[2] or None,
        "city": f"city {n % 2}",
        "custom_fields": e.fields,
    },
    "unity_gaming_services": lambda e, n: {
        "EVENT_ID": n,
        "EVENT_LEVEL": 0,
        "USER_ID": e.player,
        "EVENT_NAME": e.name,
        "EVENT_TIMESTAMP": f"{e.stamp}.000",
        "EVENT_JSON": {"eventName": e.name, "msSinceLastEvent": n, **e.fields},
    },
    "opengamedata": lambda e, n: {
        "session_id": f"s{n}" if n % 2 else e.player,
        "timestamp": e.time.astimezone(timezone(timedelta(hours=-6))).isoformat(),
        "event_name": e.name,
        "event_data": {**e.fields, "remote_addr": "192.0.2.1"},
        "user_id": e.player if n % 2 else None,
    },
}


def json_lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def grid(records):
    """A header and rows, with objects as JSON inside a cell."""
    header = list(dict.fromkeys(key for record in records for key in record))
    cells = ([record.get(key) for key in header] for record in records)
    return [header, *([json.dumps(cell) if isinstance(cell, dict | list) else cell for cell in row] for row in cells)]


def delimited(records, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(grid(records))
    return text.getvalue()


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def tarred(members):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content.encode())
            archive.addfile(member, io.BytesIO(content.encode()))
    return file.getvalue()


def parquet(records):
    """With real nested types, which Parquet has for all but empty objects."""
    records = json.loads(json.dumps(records), object_hook=lambda found: found or None)
    pl.DataFrame(records, infer_schema_length=None).write_parquet(file := io.BytesIO())
    return file.getvalue()


def _halves(records):
    return [half for half in (records[: len(records) // 2], records[len(records) // 2 :]) if half]


# Records, to files by name or to a frame.
JSON_CONTAINERS = {
    "JSON lines": lambda r: {"log.jsonl": json_lines(r)},
    "JSON array": lambda r: {"log.json": json.dumps(r, indent=2).encode("utf-16")},
    "JSON under a key": lambda r: {"log.json": json.dumps({"count": len(r), "events": r})},
    "zip of gzips": lambda r: {
        "log.zip": zipped(
            {
                "readme.md": "# Hello",
                **{f"{n}.json.gz": gzip.compress(json_lines(h).encode()) for n, h in enumerate(_halves(r))},
            }
        )
    },
    "tar": lambda r: {"log.tar.gz": tarred({f"day{n}.jsonl": json_lines(h) for n, h in enumerate(_halves(r))})},
}
TABLE_CONTAINERS = {
    "CSV": lambda r: {"log.csv": delimited(r)},
    "CSV from Windows": lambda r: {"log.csv": delimited(r, delimiter=";", lineterminator="\r\n").encode("utf-8-sig")},
    "TSV": lambda r: {"log.txt": delimited(r, delimiter="\t", quoting=csv.QUOTE_ALL).encode("utf-16")},
    "CSV from pandas": lambda r: {"log.csv": pd.DataFrame(r).to_csv()},
    "joined CSV": lambda r: {"log.csv": "".join(map(delimited, _halves(r)))},
    "xlsx": lambda r: {"log.xlsx": workbook(About=[["Our events"]], Events=[["Title"], [], *grid(r)])},
    "Parquet": lambda r: {"log.parquet": parquet(r)},
    "mixed folder": lambda r: {
        f"day{n}.{suffix}": write(half)
        for n, (half, (suffix, write)) in enumerate(
            zip(_halves(r), [("parquet", parquet), ("csv", delimited)], strict=False)
        )
    },
    "pandas": pd.DataFrame,
    "polars": lambda r: pl.read_parquet(parquet(r)),
}
