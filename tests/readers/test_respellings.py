"""A daily folder whose last files name things differently reads like a clean one, or is refused."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import paperkit as pk


@pytest.fixture
def folder(days, tmp_path):
    def save(change, prepare=lambda rows: rows):
        for week in range(5):
            rows = prepare(days(range(7 * week, 7 * week + 7)))
            (change(rows) if week == 4 else rows).write_csv(tmp_path / f"2024-{week}.csv")
        return tmp_path

    return save


def events_of(log):
    return log.scan().select("player", "time", "event", "level").collect()


@pytest.mark.parametrize(
    "names",
    [{"player": "member"}, {"time": "logged"}, {"event": "what"}, {"player": "who", "time": "at", "event": "what"}],
    ids=str,
)
@pytest.mark.parametrize("has_decoys", [False, True])
def test_a_renamed_column_is_followed(folder, days, names, has_decoys):
    decoys = {"device_id": pl.format("d{}", pl.int_range(pl.len())), "created_at": pl.lit("2024-01-01 10:00:00")}
    path = folder(lambda rows: rows.rename(names), lambda rows: rows.with_columns(**decoys if has_decoys else {}))
    assert_frame_equal(events_of(pk.read_events(path)), events_of(pk.read_events(days())))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.drop("time"), "has no column 'time'"),
        (lambda rows: rows.with_columns(hashed=pl.col("player").hash()).drop("player"), "has no column 'player'"),
    ],
)
def test_a_column_that_cannot_be_followed_is_refused_with_its_file(folder, change, message):
    with pytest.raises(pk.PaperkitError, match=f"2024-4.csv {message}.*skip_files"):
        pk.read_events(folder(change))


def test_a_description_names_both_time_columns(folder, days):
    path = folder(lambda rows: rows.rename({"time": "a"}).with_columns(b=pl.col("a") + pl.duration(hours=1)))
    with pytest.raises(pk.PaperkitError, match="name both columns"):
        pk.read_events(path)
    (path / ".game.toml").write_text('path = "."\ntime = ["time", "a"]')
    assert_frame_equal(events_of(pk.read_events(path / ".game.toml")), events_of(pk.read_events(days())))


@pytest.mark.parametrize("as_one_file", [False, True])
@pytest.mark.parametrize("kind", ["upper case", "no zeros"])
def test_ids_that_later_files_respell_stay_the_same_players(folder, kind, as_one_file):
    player = pl.col("player")
    before, after = (
        (player, player.str.to_uppercase()) if kind == "upper case" else (player.str.slice(1), player.cast(int))
    )
    path = folder(lambda rows: rows.with_columns(after), lambda rows: rows.with_columns(before))
    source = pl.read_csv(path / "*.csv", infer_schema=False) if as_one_file else path
    assert pk.read_events(source).players.height == 300
    assert pk.read_events(source, merge_ids=False).players.height > 320


def test_ids_in_two_cases_at_once_are_refused_unless_case_cannot_matter(days):
    def half_in_upper_case(rows):
        return rows.with_columns(
            pl.when(event="buy").then(pl.col("player").str.to_uppercase()).otherwise("player").alias("player")
        )

    with pytest.raises(pk.PaperkitError, match=r"differ from another only in case.*--merge-ids"):
        pk.read_events(half_in_upper_case(days()))
    assert pk.read_events(half_in_upper_case(days()), merge_ids=True).players.height == 300
    hashed = days().with_columns(player="abcdef0123456789abcd" + pl.col("player").str.slice(1))
    assert pk.read_events(half_in_upper_case(hashed)).players.height == 300


def test_ids_in_which_case_matters_stay_apart(days, caplog):
    ids = dict(
        zip(
            days()["player"].unique().sort(), (f"{a}{b}{n}" for n in range(75) for a in "kK" for b in "xX"), strict=True
        )
    )
    assert pk.read_events(days().with_columns(pl.col("player").replace(ids))).players.height == 300
    assert caplog.text == ""


@pytest.mark.parametrize(
    ("names", "decoy"),
    [
        ({"time": "at"}, {"created_at": pl.lit("2024-03-01")}),
        ({"player": "acct"}, {"device_id": "d" + pl.col("player")}),
    ],
)
def test_a_new_column_with_a_usual_name_does_not_take_the_role(folder, days, names, decoy):
    path = folder(lambda rows: rows.with_columns(**decoy).rename(names))
    assert_frame_equal(events_of(pk.read_events(path)), events_of(pk.read_events(days())))


@pytest.mark.parametrize("table", ["date,event,count\n2024-03-01,win,5\n", "player,favourite\np001,win\n"])
def test_a_side_table_is_still_skipped(folder, table):
    (path := folder(lambda rows: rows)).joinpath("side.csv").write_text(table)
    assert list(pk.read_events(path).report["skipped_files"]) == ["side.csv"]


def test_a_file_for_each_event_may_have_its_own_name_for_the_player(days, tmp_path):
    for (event,), rows in days().partition_by("event", as_dict=True, include_key=False).items():
        (rows.rename({"player": "buyer"}).drop("level") if event == "buy" else rows).write_csv(
            tmp_path / f"{event}.csv"
        )
    assert pk.read_events(tmp_path).summary() == pk.read_events(days()).summary()


def test_ids_that_gain_a_prefix_are_for_the_user_to_decide(folder):
    path = folder(lambda rows: rows.with_columns(player="user_" + pl.col("player")))
    with pytest.raises(pk.PaperkitError, match="another prefix"):
        pk.read_events(path)
    assert pk.read_events(path, merge_ids=True).players.height == 300
