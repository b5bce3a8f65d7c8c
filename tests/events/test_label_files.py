from datetime import UTC, datetime

import pytest

import paperkit as pk
from paperkit.events.label_files import read_labels

CUTOFF = datetime(2024, 3, 20, 18, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("player,label,cutoff\n007,1.5,2024-03-20T18:00:00Z\nzoë,1200.25,2024-03-20 19:00+01:00\n", "utf-8"),
        ("User ID;Label;Cutoff\r\n007;1,5;20.03.2024 18:00\r\nzoë;1.200,25;20.03.2024 18:00\r\n;;\r\n", "utf-8-sig"),
        ("fold\tcutoff\tlabel\tplayer\n1\t1710957600\t$1.50\t 007\n2\t1710957600\t1,200.25\tzoë\n", "utf-16"),
    ],
)
def test_labels_read_alike_however_they_were_saved(log, tmp_path, text, encoding):
    (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
    labels, _ = read_labels(tmp_path / "labels.csv", log)
    assert labels.select("player", "number", "cutoff").rows() == [("007", 1.5, CUTOFF), ("zoë", 1200.25, CUTOFF)]


def test_empty_and_repeated_rows_are_left_out_and_counted(log, tmp_path):
    (tmp_path / "labels.csv").write_text("player,label\na,1\na,1\nb,NA\nc,\n,0\nd,0\n")
    labels, notes = read_labels(tmp_path / "labels.csv", log)
    assert labels["player"].to_list() == ["a", "d"]
    assert notes == [
        f"Left out {n} rows of labels, which have no {what}." for n, what in (("1 of 6", "player"), ("2 of 5", "label"))
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no labels in labels.csv"),
        ("player,label\na,\n", "No row of the labels has a label"),
        ("player,label,cutoff\na,1,2024-03-20\nb,0,soon\n", "Line 3 of labels.csv has 'soon'"),
        ("player,label,cutoff\na,1,01/02/2024\n", "ambiguous"),
    ],
)
def test_a_bad_file_names_its_cause(log, tmp_path, text, message):
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(pk.PaperkitError, match=message):
        read_labels(tmp_path / "labels.csv", log)
