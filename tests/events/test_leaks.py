"""What must not reach a model or the store: other players' ids, later facts, and fields that are left out."""

from datetime import UTC, datetime
from string import ascii_uppercase

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import paperkit as pk
from paperkit.report.manifest import read_manifest

CUTOFF = datetime(2024, 3, 20, tzinfo=UTC)
IS_LATE = pl.col("time") >= CUTOFF.replace(tzinfo=None)


@pytest.mark.parametrize("ids", ["Gamer_{}x", "4477009{:05}", "{}"], ids=["names", "phones", "counted"])
def test_fields_of_other_players_ids_are_left_out(days, ids):
    rows, rng = days(), np.random.default_rng(0)
    rows = rows.with_columns(pl.Series("player", [ids.format(int(name[1:]) + 1) for name in rows["player"]]))
    others = [rows["player"].shuffle(seed) for seed in (0, 1)]
    fields = {"opponent": others[0], "team_mate": "[" + others[0] + ", " + others[1] + "]"}
    fields["item_id"] = pl.Series(rng.integers(1, 120, rows.height))
    log = pk.read_events(rows.with_columns(**fields))
    assert log.names("number", "category", "list") == ["level", "item_id"]
    assert set(log.raw_sample()["opponent"]) == {"(hidden)"}


def test_the_reference_case_of_named_players(reference_data):
    assert pk.read_events(reference_data / "cases/players_named_in_a_field.csv.gz").names("category") == ["mode"]


def test_no_figure_and_no_stored_sample_holds_an_id_or_an_ignored_value(days, tmp_path, monkeypatch, run_notebook):
    monkeypatch.setenv("PAPERKIT_HOME", str(tmp_path / "store"))
    rows = days(range(6)).with_columns(
        player="+447700900" + pl.col("player").str.slice(1), chat="I live in " + pl.col("event")
    )
    rows.write_csv(tmp_path / "log.csv")
    (game := tmp_path / "game.toml").write_text('path = "log.csv"\n[kinds]\nchat = "ignore"')
    opened = run_notebook("01_events", game)["record"]
    folder = run_notebook("02_tokenization", game)["study"].folder
    assert {"player2vec_fig1", "player2vec_fig3"} <= set(read_manifest(folder))
    shown = "".join(path.read_text() for path in folder.glob("*.csv")) + str(opened)
    assert "447700900" not in shown and "I live in" not in shown
    stored = [pl.read_parquet(path).write_csv() for path in tmp_path.glob("store/cache/logs/*/*.parquet")]
    assert len(stored) > 2 and "I live in" not in "".join(stored)


def test_lifetime_totals_are_left_out_and_what_a_player_starts_with_is_not(days):
    time = pl.col("time")
    fields = {
        "logins": time.dt.date().n_unique(),
        "idle": (pl.lit(datetime(2024, 4, 5)) - time.max()).dt.total_days(),
        "best": pl.col("level").max(),
        "age": pl.col("player").first().hash() % 40,
        "installed": time.min().dt.ordinal_day(),
    }
    log = pk.read_events(days().with_columns(**{name: value.over("player") for name, value in fields.items()}))
    assert log.names("number") == ["level", "age", "installed"]


@pytest.mark.parametrize(
    "level",
    [
        pl.when(IS_LATE & (pl.col("level") > 6)).then(pl.lit("max")).otherwise("level"),
        pl.when(pl.int_range(pl.len()) == pl.len() - 1).then(pl.lit("007")).otherwise("level"),
        pl.when(pl.int_range(pl.len()) < 200).then(pl.lit("tutorial")).otherwise("level"),
        pl.when(IS_LATE).then("level").otherwise(1),
    ],
    ids=["later words", "one later code", "early words", "constant at first"],
)
def test_an_earlier_view_has_the_fields_of_a_file_that_ended_then(days, level):
    rows = days().with_columns(level=level.cast(pl.String))
    whole, then = pk.read_events(rows), pk.read_events(rows.filter(~IS_LATE))
    assert whole.fields[0].kind != then.fields[0].kind
    for view in (whole.before(CUTOFF), whole.before(whole.players.with_columns(cutoff=CUTOFF))):
        assert [field.kind for field in view.fields] == [field.kind for field in then.fields]
        assert_frame_equal(view.scan().select(then.scan().collect_schema().names()).collect(), then.scan().collect())
    assert whole.select(["p001"]).before(CUTOFF).fields[0].kind == then.fields[0].kind


def test_personal_details_are_known_by_their_values_too(days):
    number = pl.col("player").str.slice(1).cast(int)
    letter, any_letter = (
        (n % 20).replace_strict(dict(enumerate(ascii_uppercase))) for n in (number, pl.int_range(pl.len()))
    )
    fields = {
        "x1": "+44 7700 9001" + (pl.int_range(pl.len()) % 40 + 10).cast(pl.String),
        "x2": "(202) 555-01" + (pl.int_range(pl.len()) % 40 + 10).cast(pl.String),
        "x3": 491705510000 + number.clip(5),  # which a family shares
        "x4": "Ann " + letter + "son",
        "x5": "kunde" + number.clip(5).cast(pl.String),
        "hero": "Dark " + any_letter + "ight",
        "gift_to": "Bo " + any_letter + "sen",
        "mobile": 491711528300 + pl.int_range(pl.len()) % 50,
        "guild": "g" + letter,
    }
    assert pk.read_events(days().with_columns(**fields)).names("number", "category") == ["level", "hero", "guild"]


def test_an_earlier_view_has_no_field_that_never_changes(days):
    is_gone = (pl.col("time").max() < datetime(2024, 4, 1)).over("player")
    fields = {
        "status": pl.when(is_gone).then(pl.lit("lapsed")).otherwise(pl.lit("active")),
        "patchy": pl.when((pl.int_range(pl.len()) % 9 > 0) & (pl.col("time").dt.ordinal_day() > 70)).then(
            is_gone.cast(pl.String)
        ),
        "churned": pl.when(is_gone).then(pl.lit("yes")),
        "tier": pl.when(pl.col("event") == "buy").then(is_gone.cast(int)),
        "price": pl.when(pl.col("event") == "buy").then(2.99),
        "lucky": pl.when(pl.int_range(pl.len()) % 7 == 0).then(pl.lit("yes")),
    }
    rows = days().with_columns(**fields)
    assert pk.read_events(rows).before(CUTOFF).names("number", "category") == ["level", "price", "lucky"]
    assert "status" in pk.read_events(rows, kinds={"status": "category"}).before(CUTOFF).names("category")
