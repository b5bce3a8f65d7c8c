"""What the user said of the first log holds for later ones."""

import pandas as pd
import polars as pl
import pytest

import paperkit as pk
from paperkit.cli import main
from paperkit.players.schema import Schema

DESCRIPTION = """\
path = "log.csv"
player = "member"
time = "logged"
session_gap = "2d"
fields = ["level", "chat"]
[kinds]
chat = "ignore"
"""


@pytest.fixture(scope="module")
def folder(days, tmp_path_factory):
    """Dates have the day first. `created_at` is what detection would take for the time."""
    folder, spelt = tmp_path_factory.mktemp("remembered"), "%d/%m/%Y %H:%M:%S"
    rows = days().with_columns(
        created_at=pl.col("time").min().over("player").dt.strftime("%F %T"),
        time=pl.col("time").dt.strftime(spelt),
        chat="I live in " + pl.col("event"),
        mood="feeling " + pl.col("event").shuffle(0),
    )
    rows.rename({"player": "member", "time": "logged"}).write_csv(folder / "log.csv")
    (folder / "game.toml").write_text(DESCRIPTION)
    assert main(["fit", str(folder / "game.toml"), "--out", str(folder / "model"), "--minutes", "0.002"]) == 0
    return folder


@pytest.fixture
def rows(folder, monkeypatch):
    monkeypatch.chdir(folder)
    return pl.read_csv("log.csv")


def test_a_refit_on_the_bare_file_keeps_the_description(rows, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("PAPERKIT_HOME", str(tmp_path))
    assert main(["predict", "model", "log.csv", "--churn", "7d", "--save", "churn", "--out", "risk.csv"]) == 0
    written = b"".join(path.read_bytes() for path in (*folder.glob("churn/*"), folder / "risk.csv"))
    stored = "".join(pl.read_parquet(path).write_csv() for path in tmp_path.glob("cache/logs/*/*.parquet"))
    assert not [word for word in ("I live in", "feeling") if word.encode() in written or word in stored]
    predictor = pk.load("churn")
    assert predictor.refitted and predictor.model._fitted.viewer.tokenizer.session_gap == 2 * 86_400


def test_the_same_description_finds_the_log_in_the_store(rows, tmp_path, monkeypatch):
    monkeypatch.setenv("PAPERKIT_HOME", str(tmp_path))
    pk.read_events("game.toml")
    assert main(["embed", "model", "game.toml", "--out", str(tmp_path / "vectors.parquet")]) == 0
    assert len(list(tmp_path.glob("cache/logs/*/log.json"))) == 1


def test_python_applies_the_description_too(rows):
    model, described, bare = pk.load("model"), pk.read_events("game.toml"), pk.read_events("log.csv", player="member")
    assert bare.report["columns"]["time"] == "created_at"
    pd.testing.assert_frame_equal(model.embed(bare), model.embed(described))
    assert model._described(bare).names("category") == []
    with pytest.raises(pk.PaperkitError, match="would differ with them"):
        model.fit_predictor(bare, pk.churn_labels(bare, "1d", "3d"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.with_columns(rows["logged"].clone().scatter(9, "soon")), "Line 11"),
        (lambda rows: rows.drop("logged"), "no column 'logged', which was the time"),
    ],
)
def test_the_time_never_falls_back_to_another_column(rows, capsys, change, message):
    change(rows).write_csv("later.csv")
    assert main(["embed", "model", "later.csv", "--out", "later.parquet"]) == 2
    assert message in capsys.readouterr().err


def test_the_time_stays_beside_an_impossible_date(rows):
    rows.with_columns(rows["logged"].clone().scatter(9, "2024-03-0")).write_csv("later.csv")
    log = pk.load("model")._described(pk.read_events("later.csv", player="member"))
    assert (log.report["columns"]["time"], log.report["events_without_time"]) == ("logged", 1)


def test_a_detected_day_first_is_remembered(rows):
    (early := rows.filter(pl.col("logged").str.starts_with("02/04"))).write_csv("early.csv")
    early.with_columns(pl.col("logged").str.replace("02/04/2024", "2024-04-02")).write_csv("iso.csv")
    assert [main(f"embed model {name}.csv --out {name}.parquet".split()) for name in ("early", "iso")] == [0, 0]
    pd.testing.assert_frame_equal(pd.read_parquet("early.parquet"), pd.read_parquet("iso.parquet"))


def test_a_code_page_does_not_garble_a_later_file_in_utf8(tmp_path):
    (tmp_path / "log.csv").write_text("player,time,event\na,1709287200,победа\n", "utf-8")
    assert list(pk.read_events(tmp_path / "log.csv", encoding="cp1251").report["event_counts"]) == ["победа"]


def test_a_model_finds_its_fields_where_a_layout_now_names_them(events):
    table = events("ab", userId=["a", "b"], **{"properties.level": [1, 2], "properties.chat": ["x", "y"]})
    table = table.rename({"player": "anonymousId", "time": "timestamp"}).with_columns(event=pl.lit("go"), sentAt=None)
    schema = Schema.of(pk.read_events(table, layout="none", skip_fields=["properties.chat"]))
    assert pk.read_events(table).names("number", "category") == ["level", "chat"]
    assert schema.conform(pk.read_events(table)).names("number", "category") == ["properties.level"]


@pytest.mark.parametrize(("told", "hour"), [({}, "09"), ({"local_epochs": False}, "10")])
def test_remembered_local_epochs_give_way_to_the_users_word(told, hour):
    rows = pl.DataFrame({"player": ["a", "b"], "time": [1709287200, 1709287260], "event": "go"})
    schema = Schema.of(pk.read_events(rows, timezone="Europe/Berlin", local_epochs=True))
    assert schema.as_described(pk.read_events(rows, **told)).summary()["start"] == f"2024-03-01T{hour}:00:00Z"
