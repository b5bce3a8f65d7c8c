import pandas as pd
import polars as pl
import pytest

import paperkit as pk
from paperkit.events.label_files import read_labels

LOG = "player,time,event,level\n" + "".join(f"0{n % 3},2024-03-01 10:{n:02},play,{n}\n" for n in range(12))


@pytest.mark.parametrize(
    "table",
    [
        "player,country,group,\n00,NA,a,\n01,DE,b,\n77,FR,a,\n01,DE,b,\n",
        "\ufeffUser ID;country;group;label\r\n00; NA ;a;1\r\n01;DE;b;0\r\n",
        pd.DataFrame({"country": ["NA", "DE"], "group": ["a", "b"]}, pd.Index(["00", "01"], name="player")),
    ],
)
def test_a_table_gives_attributes_and_no_features(read, save, table, caplog):
    log = read(LOG, attributes=save(table, "who.csv") if isinstance(table, str) else table)
    assert log.attributes().fillna("").to_numpy().tolist() == [["NA", "a"], ["DE", "b"], ["", ""]]
    assert log.names("number", "category") == ["level"]
    assert "has no row for 1 player of the log's 3" in caplog.text


def test_a_description_finds_its_table_and_can_ask_for_a_feature(save):
    described = 'path = "log.csv"\nattributes = "who.csv"\n[kinds]\ncountry = "category"'
    folder = save({"log.csv": LOG, "who.csv": "player,country,os\n00,DE,x\n01,FR,y\n02,FR,y", "game.toml": described})
    assert pk.read_events(folder / "game.toml").names("category") == ["country"]
    (folder / "who.csv").write_text("player,country\n00,SE\n01,FR\n02,FR")
    assert pk.read_events(folder / "game.toml").scan().collect()["country"][0] == "SE"


def test_the_logs_own_columns_count_if_a_player_keeps_them(events):
    rows = events("aabbcc", country=["DE", "DE", None, "FR", "SE", "SE"], platform=["ice", "lava"] * 3)
    log = pk.read_events(rows)
    assert log.attributes().to_dict("list") == {"country": ["DE", "FR", "SE"]}
    assert log.names("category") == ["platform"]
    assert pk.read_events(rows, kinds={"country": "category"}).names("category") == ["country", "platform"]


def test_a_vendors_column_gives_its_first_value():
    times = [1_709_287_200_000_000 + 60_000_000 * minute for minute in (5, 0, 1, 2)]
    rows = {"user_pseudo_id": list("aabb"), "event_timestamp": times, "event_name": "play"}
    log = pk.read_events(pl.DataFrame(rows | {"geo.country": ["Peru", "Chile", "Mali", "Mali"], "geo.city": "x"}))
    assert log.attributes().to_dict("list") == {"ga4.geo.country": ["Chile", "Mali"]}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("player,country\n00,DE\n00,FR", "rows that differ"),
        ("player,country\n1,DE\n2,FR", "with any leading zeros"),
        ("who,country\n00,DE", "needs a column player"),
        ("player,level\n00,3", "both have 'level'"),
        ("player,country\n", "no attributes in"),
    ],
)
def test_a_bad_table_is_refused(read, save, table, message):
    with pytest.raises(pk.PaperkitError, match=message):
        read(LOG, attributes=save(table, "who.csv"))


def test_other_columns_of_labels_get_a_word(read):
    notes = read_labels(pd.DataFrame({"player": ["00"], "label": [1], "country": ["DE"]}), read(LOG))[1]
    assert "not read: 'country'" in notes[0] and "--attributes" in notes[0]


def test_a_model_that_reads_an_attribute_needs_the_table(days):
    table = days().select(pl.col("player").unique()).with_columns(country=pl.col("player").hash() % 3)
    model = pk.PlayerModel(minutes=0.001).fit(pk.read_events(days(), attributes=table, kinds={"country": "category"}))
    assert not model.embed(pk.read_events(days(), attributes=table)).attrs["unseen"]["absent_fields"]
    with pytest.raises(pk.PaperkitError, match="reads 'country' from a table of attributes"):
        model.embed(pk.read_events(days()))


def test_one_that_is_sent_once_counts_and_one_that_is_skipped_does_not(events):
    rows = events("aabbcc", country=["DE", None, "FR", None, "SE", None], os=list("xxyyzz"))
    log = pk.read_events(rows, skip_fields=["os"])
    assert (list(log.attributes()), log.names("category")) == (["country"], [])


def test_a_frames_personal_columns_are_not_stored(read):
    table = pd.DataFrame({"player": ["00", "01"], "country": ["DE", "FR"], "contact": ["a@b.org", "c@d.org"]})
    for kinds, stored in (({}, ["player", "country"]), ({"contact": "category"}, list(table))):
        log = read(LOG, attributes=table, kinds=kinds)
        assert pl.read_parquet(log.description.attributes).columns == stored
        assert log.attributes()["country"].dropna().tolist() == ["DE", "FR"]
