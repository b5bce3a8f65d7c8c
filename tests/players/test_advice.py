"""What a refusal suggests is accepted, and works. The flags are taken from the message."""

import re
import shlex
from datetime import datetime
from pathlib import Path

import polars as pl
import pytest

import paperkit as pk
from paperkit.cli import main
from tests.conftest import ROOT

PLAYER, TIME = pl.col("player"), pl.col("time")
NUMBER, OUT = PLAYER.str.slice(1).cast(int), "--out out.csv"


def logged(change):
    return lambda days: change(days()).write_csv("log.csv")


def written(text):
    return lambda days: Path("log.csv").write_text("player,time,event,gold\n" + text)


def labelled(label):
    return lambda days: days().group_by("player").agg(label=label).write_csv("labels.csv")


def with_country(days):
    days().select("player").unique().with_columns(country=NUMBER % 3).write_csv("who.csv")
    log = pk.read_events("log.csv", attributes="who.csv", kinds={"country": "category"})
    pk.PlayerModel(minutes=0.001).fit(log).save("model")


def young(days):
    log = pk.read_events(days(range(8)))
    pk.load("model").fit_predictor(log, pk.churn_labels(log, horizon="2d")).save("churn")


week = logged(lambda rows: rows.filter(datetime(2024, 3, 29) < TIME))
prefixed = logged(
    lambda rows: rows.with_columns(player=pl.when(TIME.dt.month() == 4).then("x" + PLAYER).otherwise(PLAYER))
)
# What to prepare, the command that is refused, the advice in its message, and the command that takes that advice.
CASES = {
    "short for segments": (week, f"segment model log.csv {OUT}", "--whole-histories", "{refused} {0}"),
    "short for predict": (week, f"predict churn log.csv {OUT}", "--whole-histories", "{refused} {0}"),
    "short for daily": (week, f"daily churn log.csv {OUT}", "--whole-histories", "{refused} {0}"),
    "long for daily": (
        young,
        f"daily churn log.csv {OUT}",
        'paperkit (predict) (--as-of "[^"]+")',
        f"{{1}} churn log.csv {{2}} {OUT}",
    ),
    "short to learn": (
        logged(lambda rows: rows.filter(datetime(2024, 3, 20) > TIME)),
        f"predict model log.csv --churn 10d {OUT}",
        "--observe",
        "{refused} {0} 2d",
    ),
    "no model": (None, f"embed none log.csv {OUT}", "paperkit (fit --out)", "{1} none log.csv --minutes 0.001"),
    "no predictor": (
        None,
        f"daily none log.csv {OUT}",
        "(predict --save)",
        f"{{1}} none model log.csv --churn 7d {OUT}",
    ),
    "a model for daily": (None, f"daily model log.csv {OUT}", "from a model: paperkit (.*)", "{1}"),
    "nothing to predict": (None, f"predict model log.csv {OUT}", "--churn 7d", "{refused} {0}"),
    "observe alone": (
        None,
        f"predict model log.csv --observe 5d {OUT}",
        "as in: (.*)",
        f"predict model log.csv {{1}} {OUT}",
    ),
    "after the end": (
        None,
        f"predict churn log.csv {OUT} --as-of 2030-01-01",
        "leaving out --as-of",
        f"predict churn log.csv {OUT}",
    ),
    "segments": (
        None,
        f"segment model log.csv --segments 13 {OUT}",
        "paperkit (fit --segments)",
        "{1} 13 log.csv --out many --minutes 0.001",
    ),
    "no cutoff": (
        labelled(TIME.max() < datetime(2024, 3, 29)),
        f"predict model log.csv --labels labels.csv {OUT}",
        "--whole-log",
        "{refused} {0}",
    ),
    "a word among numbers": (
        labelled(pl.when(NUMBER.first() < 20).then(pl.lit("other")).otherwise(NUMBER.first() % 2)),
        f"predict model log.csv --labels labels.csv {OUT}",
        "--kind classes",
        "{refused} {0}",
    ),
    "attributes": (with_country, f"embed model log.csv {OUT}", "--attributes", "{refused} {0} who.csv"),
    "merge": (prefixed, "inspect log.csv", "--merge-ids", "{refused} {0}"),
    "keep apart": (prefixed, "inspect log.csv", "--no-merge-ids", "{refused} {0}"),
    "day first": (written("a,01/02/2024,go,1"), "inspect log.csv", "--day-first", "{refused} {0}"),
    "month first": (written("a,01/02/2024,go,1"), "inspect log.csv", "--no-day-first", "{refused} {0}"),
    "zoned epochs": (
        written("a,1709287200,go,1"),
        "inspect log.csv --timezone Asia/Tokyo",
        "--local-epochs",
        "{refused} {0}",
    ),
    "plain epochs": (
        written("a,1709287200,go,1"),
        "inspect log.csv --timezone Asia/Tokyo",
        "--no-local-epochs",
        "{refused} {0}",
    ),
    "unit": (written("a,1709287200,go,1"), "inspect log.csv --time-format ms", '--time-format "s"', "{refused} {0}"),
    "decimal": (
        written('a,1709287200,go,"1,234"\nb,1709287200,go,2'),
        "inspect log.csv",
        '--decimal ","',
        "{refused} {0}",
    ),
    "broken": (
        written("a,1709287200,go,1\na,soon,go,2\nb,1709287200,go,3"),
        "inspect log.csv",
        "--skip-broken",
        "{refused} {0}",
    ),
    "column": (logged(lambda rows: rows.rename({"player": "who"})), "inspect log.csv", "guess: paperkit (.*)", "{1}"),
    "study": (lambda days: main(["new", "study"]), "new study", "--update", "{refused} {0}"),
}


@pytest.mark.parametrize("name", CASES)
def test_advice_works(saved, days, capsys, name):
    prepare, refused, advice, followed = CASES[name]
    if prepare:
        prepare(days)
    capsys.readouterr()
    assert main(shlex.split(refused)) == 2
    found = re.search(advice, message := capsys.readouterr().err)
    assert found, message
    assert main(shlex.split(followed.format(found[0], *found.groups(), refused=refused))) == 0


def test_every_flag_that_a_message_names_is_taken_above():
    sources = (path for top in ("players", "readers", "events") for path in (ROOT / "paperkit" / top).rglob("*.py"))
    named = {flag for path in sources for flag in re.findall(r"(?<=[ (])--[a-z][a-z-]+", path.read_text("utf-8"))}
    taken = set(re.findall(r"--[a-z-]+", " ".join(part for case in CASES.values() for part in case[1:])))
    # A best guess spells out the first two, and no refusal names the others.
    assert named - taken == {"--player", "--event", "--json", "--toml"}
