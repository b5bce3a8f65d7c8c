import matplotlib.pyplot as plt
import pandas as pd
import pytest

from paperkit.errors import require
from paperkit.report.artifacts import read_manifest
from paperkit.report.tables import readable
from paperkit.study import Study

HOSTILE = "<script>a|b & 50% $x_^$</script>"


@pytest.fixture
def study(monkeypatch, tmp_path):
    monkeypatch.setenv("PAPERKIT_FIGURES", str(tmp_path))
    return Study(profile="smoke", notebook="test")


def test_a_table_has_three_formats_with_the_papers_values_apart(study):
    table = pd.DataFrame({"model": ["LightGBM", "Ours"], "accuracy": [0.5, 0.25], "accuracy_sd": [0.01, None]})
    with study.artifact("structformer_table2") as artifact:
        artifact.table(study.beside_paper(table, "structformer_table2"), "Scores.")
    saved = pd.read_csv(study.folder / "structformer_table2.csv")
    assert saved.loc[0, ["accuracy", "paper_accuracy"]].tolist() == [0.5, 0.641]
    assert readable(saved)[["Accuracy", "Accuracy (paper)"]].to_numpy().tolist() == [
        ["0.500 ± 0.010", "0.641 ± 0.0"],
        ["0.250", "–"],
    ]
    for suffix in ("md", "tex"):
        assert (
            "Data: simulated, 400 players. Profile: smoke."
            in (study.folder / f"structformer_table2.{suffix}").read_text()
        )
    entry = read_manifest(study.folder)["structformer_table2"]
    assert (entry["notebook"], entry["data_fingerprint"]) == ("test", study.log("structformer").fingerprint)


def test_a_logs_text_stays_text(study):
    with study.artifact("player2vec_table1") as artifact:
        artifact.table(pd.DataFrame({"model": [HOSTILE]}), HOSTILE)
    with study.artifact("player2vec_fig1") as artifact:
        figure, ax = plt.subplots()
        ax.set_title(HOSTILE)  # as mathematics, this would not parse
        artifact.figure(figure, pd.DataFrame({"x": [1]}), HOSTILE)
    assert "<script>" not in (study.folder / "index.html").read_text()
    assert r"\<script\>a\|b \& 50% \$x\_^\$" in (study.folder / "player2vec_table1.md").read_text()
    assert r"\& 50\% \$x\_\textasciicircum{}\$" in (study.folder / "player2vec_table1.tex").read_text()


def test_a_reason_takes_the_place_of_an_older_result(study):
    with study.artifact("player2vec_fig4") as artifact:
        artifact.figure(plt.figure(), pd.DataFrame({"x": [1]}), "A map.")
    assert {path.suffix for path in study.folder.glob("player2vec_fig4.*")} == {".png", ".pdf", ".csv"}
    with study.artifact("player2vec_fig4"):
        require(False, "Too few players.")
    assert [path.suffix for path in study.folder.glob("player2vec_fig4.*")] == [".md"]
    assert "Too few players." in (study.folder / "index.html").read_text()


def test_a_bug_is_not_taken_for_a_reason(study):
    with pytest.raises(ZeroDivisionError), study.artifact("player2vec_fig4"):
        _ = 1 / 0


def test_an_interval_is_joined_to_its_value():
    table = pd.DataFrame({"auroc": [0.8], "auroc_low": [0.75], "auroc_high": [0.85], "price_low": [1], "kept": [True]})
    assert readable(table).to_dict("records") == [{"AUROC": "0.800 (0.750 to 0.850)", "Price low": "1", "Kept": "yes"}]
    zeros = pd.DataFrame({name + end: [0.0] for name in ("top_1", "gain") for end in ("", "_low", "_high")})
    assert readable(zeros).to_dict("records") == [{"Top-1": "0.000 (0.000 to 0.000)", "Gain": "–"}]
