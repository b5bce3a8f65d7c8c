"""Only what paperkit wrote is replaced, by the same kind of thing, and once that is whole."""

import shutil

import pandas as pd
import polars as pl
import pytest

import paperkit as pk
from paperkit.cli import main
from paperkit.study import Study


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit log.csv --out churn", "holds a predictor"),
        ("predict churn log.csv --save model --out new.csv", "holds a model"),
        ("segment model log.csv --out other.csv", "is not just segments"),
        ("embed model log.csv --out other.parquet", "is not just vectors"),
        ("predict churn log.csv --out segments.csv", "is not just predictions"),
        ("segment model log.csv --out annotated.csv", "is not just segments"),
    ],
)
def test_another_kind_of_file_is_not_replaced(saved, days, capsys, line, message):
    days([3]).write_csv("other.csv")
    days([3]).write_parquet("other.parquet")
    (saved / "segments.csv").write_text("player,segment,name,probability\n")
    (saved / "annotated.csv").write_text("player,segment,name,probability,my notes\n")
    before = contents(saved)
    assert main(line.split()) == 2
    assert message in capsys.readouterr().err and contents(saved) == before


@pytest.mark.parametrize("line", ["segment model", "embed model", "predict churn"])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_command_replaces_its_own_output_and_keeps_an_id_as_text(saved, days, line, suffix):
    days().with_columns(pl.col("player").replace("p000", "=1+1")).write_csv("log.csv")
    assert [main(f"{line} log.csv --out out.{suffix}".split()) for _ in range(2)] == [0, 0]
    first = getattr(pd, f"read_{suffix}")(f"out.{suffix}")["player"][0]
    assert first == {"csv": "'=1+1", "parquet": "=1+1"}[suffix]


@pytest.mark.parametrize(("churn_of", "message"), [("400d", "too short to tell who left"), (None, "'mine.txt'")])
def test_a_report_that_cannot_finish_leaves_the_earlier_one(saved, run_notebook, churn_of, message):
    out = Study(str(saved / "log.csv"), "smoke").folder / "players"
    shutil.copytree("model", out / "model")
    shutil.copytree("churn", out / "predictor")
    (out / "churn.csv").write_text("player,prediction\np001,0.5\n")
    (out / ("mine.txt" if churn_of else "model/mine.txt")).write_text("mine")
    before = contents(out.parent)
    with pytest.raises(pk.PaperkitError, match=message):
        run_notebook("21_your_players", saved / "log.csv", churn=churn_of)
    assert contents(out.parent) == before


@pytest.mark.slow
def test_make_players_exits_with_2_if_it_cannot_answer(days, tmp_path, capsys):
    days().write_csv(tmp_path / "log.csv")
    assert main(["players", "--data", str(tmp_path / "log.csv"), "--profile", "smoke", "--churn", "400d"]) == 2
    assert "too short to tell who left" in capsys.readouterr().err
