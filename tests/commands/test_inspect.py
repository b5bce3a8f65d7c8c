import json
import shlex
from datetime import UTC, datetime
from html.parser import HTMLParser

import pytest
from polars.testing import assert_frame_equal

from paperkit import read_events
from paperkit.cli import main
from tests.readers.saving import LAYOUTS, Event, json_lines

ODD = '<b>"$x$" \\ \x1b[31m\x7f é'
EVENTS = [
    Event(f"p{n % 3}", datetime(2024, 3, 1, n, tzinfo=UTC), ["go", ODD][n % 2], {"level": n % 4, ODD: f"v{n % 2}"})
    for n in range(9)
]
CSV = "who,time,event,level,ip\na,01/02/2024,go,1,192.0.2.1\nb,01/02/2024,stop,2,192.0.2.2\n,01/02/2024,go,3,\n"
FLAGS = ["--player", "who", "--day-first"]


def test_json_and_text(save, capsys):
    assert main(["inspect", str(save(CSV)), *FLAGS, "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["events"], facts["sessions"], facts["start"]) == (2, 2, "2024-02-01T00:00:00Z")
    assert (facts["dropped"], facts["fields"]["ip"]["fate"]) == ({"no player": 1}, "left out")
    assert main(["inspect", str(save(CSV)), *FLAGS]) == 0
    text = " ".join(capsys.readouterr().out.split())
    for part in ("Player column who", "1 (no player)", "level number kept", "personal: an IP", "Out of order 0.0%"):
        assert part in text


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_drafted_description_reads_the_log_the_same(save, rows, capsys, tmp_path, layout):
    path = save(json_lines(LAYOUTS[layout](event, n) for n, event in enumerate(EVENTS)), "log.jsonl")
    assert main(["inspect", str(path), "--toml"]) == 0
    (tmp_path / "log.toml").write_text(capsys.readouterr().out, encoding="utf-8")
    assert_frame_equal(rows(read_events(tmp_path / "log.toml")), rows(read_events(path)))


def test_a_draft_keeps_settings_takes_edits_and_replaces_nothing(save, rows, capsys):
    path = save(CSV)
    draft = path.with_suffix(".toml")
    assert main(["inspect", str(path), *FLAGS, "--toml", str(draft)]) == 0
    text = draft.read_text()
    assert 'path = "log.csv"' in text
    edited = text.replace('"stop",', '# "stop",').replace('# "ip",', '"ip",') + '[dictionary.level]\n1 = "first"\n'
    draft.write_text(edited)
    assert rows(read_events(draft)).select("player", "level", "ip").rows() == [("a", "first", "192.0.2.1")]
    assert main(["inspect", str(path), *FLAGS, "--toml", str(draft)]) == 2
    assert draft.read_text() == edited
    again = draft.with_name("again.toml")
    assert main(["inspect", str(draft), "--toml", str(again)]) == 0
    assert_frame_equal(rows(read_events(again)), rows(read_events(draft)))


def _table(header, row):
    return header + "\n" + "".join(row(n) + "\n" for n in range(12))


STEPS, STAMP = ["open", "fight", "quit"], "2024-03-{:02} 10:00:00".format


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        (_table("Who's playing,-verb,seen,due", lambda n: f"p{n % 4},{STEPS[n % 3]},{STAMP(n + 1)},{STAMP(28)}"), []),
        (_table("", lambda n: f"{STEPS[n % 3]},{STAMP(n + 1)},ab{n % 4},row{n},{n}.5")[1:], []),
        (_table("step,member_no,came,went", lambda n: f"{STEPS[n % 3]},{n % 4},{STAMP(n + 1)},{STAMP(13)}"), []),
        (
            _table("gamer,ts,what", lambda n: f"p{n % 4},1/{n + 1}/2024,{STEPS[n % 3]}"),
            ["--player", "gamr", "--day-first"],
        ),
        (
            _table("uid,ts,type,made", lambda n: f"p{n % 4},{STAMP(1) * (n < 2)},{STEPS[n % 3]},{STAMP(n + 1)}"),
            ["--time", "ts"],
        ),
    ],
    ids=["odd names", "no header", "two times", "misspelt", "mostly missing"],
)
def test_a_refusal_ends_in_one_command_that_works(save, capsys, content, flags):
    assert main(["inspect", str(save(content, "my log.csv")), *flags]) == 2
    _, command = capsys.readouterr().err.split("paperkit inspect ")
    assert main(["inspect", *shlex.split(command), "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["players"], sorted(facts["event_counts"]), facts["sessions"]) == (4, sorted(STEPS), 12)


def test_a_column_that_could_be_the_event_is_pointed_out(read):
    log = read(_table("player,time,step", lambda n: f"p{n % 4},{STAMP(n + 1)},{STEPS[n % 3]}"))
    assert log.summary()["event_types"] == 1 and "If 'step' is, name it with --event" in log.report["notes"][0]


def test_a_logs_text_stays_text(read):
    log = read(json_lines(LAYOUTS["none"](event, n) for n, event in enumerate(EVENTS)), "log.jsonl")
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(log._repr_html_())
    shown = '<b>"$x$" \\ \\x1b[31m\\x7f é'
    assert ("b" in tags, shown in texts) == (False, True)
    assert shown in str(log)
