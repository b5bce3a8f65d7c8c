import pandas as pd
import pytest

from paperkit.cli import main


@pytest.fixture(scope="module")
def folder(tmp_path_factory, frame, truth):
    folder = tmp_path_factory.mktemp("with space")
    frame.rename({"player": "who"}).write_csv(folder / "log.csv")
    labels = pd.concat([truth["leaves"][:120], pd.Series({"stranger": 1})]).rename("label")
    labels.rename_axis("player").to_csv(folder / "labels.csv")
    (folder / "game.toml").write_text('path = "log.csv"')
    assert run(folder, "fit log.csv --player who --out model --minutes 0.01") == 0
    return folder


def run(folder, line):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return main(line.split())


def test_embed_and_segment_keep_ids_and_remember_the_columns(folder, truth):
    assert run(folder, "embed model log.csv --out out/vectors.parquet") == 0
    assert run(folder, "segment model log.csv --out segments.csv --segments 3") == 0
    vectors, segments = pd.read_parquet(folder / "out/vectors.parquet"), pd.read_csv(folder / "segments.csv", dtype=str)
    assert list(vectors["player"]) == list(segments["player"]) == [*truth.index, "late"]
    assert list(segments) == ["player", "segment", "name", "probability"]
    assert set(segments["segment"]) == {"1", "2", "3"}


def test_a_time_zone_is_remembered_when_a_column_is_renamed(folder, frame):
    local = frame.with_columns(frame["time"].dt.replace_time_zone(None))
    local.rename({"time": "when"}).write_csv(folder / "first.tsv")
    local.write_csv(folder / "second.tsv")
    assert run(folder, "fit first.tsv --time when --timezone Asia/Tokyo --out tokyo --minutes 0.001") == 0
    assert [run(folder, f"embed tokyo {name}.tsv --out {name}.parquet") for name in ("first", "second")] == [0, 0]
    pd.testing.assert_frame_equal(*(pd.read_parquet(folder / f"{name}.parquet") for name in ("first", "second")))


def test_predict_learns_saves_and_scores_again(folder, truth, caplog):
    assert run(folder, "predict model log.csv --labels labels.csv --whole-log --save kept --out first.csv") == 0
    assert "1 of the 121 labelled ids are not in the log" in caplog.text
    assert run(folder, "predict kept log.csv --out again.csv") == 0
    assert (folder / "first.csv").read_text() == (folder / "again.csv").read_text()
    scores = pd.read_csv(folder / "first.csv", dtype={"player": str}).set_index("player")["prediction"]
    assert ((scores[truth.index[120:]] > 0.5) == truth["leaves"][120:]).mean() > 0.9


def test_churn_as_of_a_moment_reads_nothing_after_it(folder, frame):
    is_known = frame["time"].dt.strftime("%F") < "2024-03-28"
    frame.filter(is_known).write_csv(folder / "then.csv")
    for name in ("log", "then"):
        assert run(folder, f"predict model {name}.csv --churn 4d --as-of 2024-03-28 --out {name}-risk.csv") == 0
    assert (folder / "log-risk.csv").read_text() == (folder / "then-risk.csv").read_text()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("predict model log.csv --out p.csv", "has not learnt what to predict"),
        ("predict model log.csv --observe 5d --out p.csv", "goes with --churn"),
        ("predict model log.csv --churn week --out p.csv", "length of time"),
        ("predict model log.csv --labels gone.csv --out p.csv", "no file of labels"),
        ("predict model log.csv --churn 4d --as-of 2020-01-01 --out p.csv", "no events before"),
        ("embed model log.csv --out log.csv", "would be lost"),
        ("embed model l*.csv --out later.csv", "would be lost or misread"),
        ("embed model game.toml --out log.csv", "would be lost"),
        ("predict model log.csv --churn 4d --save model --out p.csv", "holds a model, which saving a predictor"),
        ("embed model log.csv --out p.xlsx", ".csv or .parquet"),
        ("embed log.csv log.csv --out p.csv", "no saved model"),
        ("fit log.csv --player who --out .", "which saving would delete"),
    ],
)
def test_a_mistake_exits_with_one_message(folder, capsys, line, message):
    assert run(folder, line) == 2
    assert message in capsys.readouterr().err
    assert not (folder / "p.csv").exists()
