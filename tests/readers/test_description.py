import pytest

from paperkit import PaperkitError, read_events

CSV = """who,when,what,item,level,os
a,02/01/2024 10:00,buy,1,3,x
a,02/01/2024 10:01,ping,2,4,y
b,13/01/2024 10:00,e7,9,5,x
"""
BASE = 'path = "log.csv"\nplayer = "who"\ntime = "when"\nevent = "what"\ntime_format = "%d/%m/%Y %H:%M"\n'


def read(tmp_path, toml):
    (tmp_path / "log.csv").write_text(CSV)
    (tmp_path / "log.toml").write_text(toml)
    return read_events(tmp_path / "log.toml")


def test_a_description_filters_types_and_translates(tmp_path):
    log = read(
        tmp_path,
        BASE + 'events = ["buy", "e7", "rare"]\nfields = ["item", "level"]\n[kinds]\nlevel = "category"\n'
        '[dictionary.item]\n1 = "big hammer"\n[dictionary.event]\ne7 = "social"\n',
    )
    found = log.scan().drop("session", "time", "row").collect()
    assert found.rows() == [("a", "buy", "big hammer", "3"), ("b", "social", "9", "5")]
    assert log.summary()["start"] == "2024-01-02T10:00:00Z"
    assert log.report["dropped"] == {"not among the events to keep": 1}


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        (BASE + "evnts = []", "unknown setting 'evnts'"),
        (BASE + 'events = "buy"', "'events' in .* must be a list"),
        (BASE + 'events = ["e7", "by"]', "no event 'by'"),
        (BASE + 'fields = ["lvl"]', "names 'lvl'"),
        (BASE + '[kinds]\nlevel = "float"', "one of the kinds"),
        (BASE + "day_first = 1", "'day_first' in .* must be true or false"),
        (BASE + 'layout = "ga5"', "must be one of 'none'"),
        (BASE + 'encoding = "klingon"', "must be an encoding"),
        (BASE + '[dictionary.lvl]\n1 = "a"', "names 'lvl'"),
        (BASE + "format = 9", "format 9"),
        (BASE.replace('"who"', '"user"'), "no column 'user'"),
        (BASE.replace("log.csv", "gone.csv"), "No file at"),
        ('player = "who"', "does not say where"),
        ("path = ", "not valid TOML"),
    ],
)
def test_mistakes_are_named(tmp_path, toml, message):
    with pytest.raises(PaperkitError, match=message):
        read(tmp_path, toml)


def test_fields_to_skip_need_not_be_in_the_log(tmp_path):
    assert read(tmp_path, BASE + 'skip_fields = ["item", "os", "chat"]').names("number", "category") == ["level"]
