import base64
import re
import warnings

import matplotlib.pyplot as plt
import pandas as pd
import pytest

from paperkit.errors import require
from paperkit.report import fonts
from paperkit.report.artifacts import Artifact
from paperkit.report.latex import as_latex
from paperkit.report.manifest import read_manifest
from paperkit.report.table_files import as_csv
from paperkit.report.tables import Column, as_markdown, cells_of, chosen, columns_of, readable
from paperkit.report.theme import card, shorten, wrap
from paperkit.study import Study
from tests.test_notebooks import COMMITTED, NUMBERED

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


@pytest.mark.parametrize("text", ["=1+1", "+A1*2", "-2+3", "@SUM(A1)", "\t=1", "-x|'y'!A0"])
def test_a_spreadsheet_finds_no_formula(text):
    table = pd.DataFrame({"player": [text], text: pd.Categorical([text]), "mixed": pd.Series([text], dtype=object)})
    assert as_csv(table) == f"player,'{text},mixed\n'{text},'{text},'{text}\n"


def test_numbers_and_ordinary_ids_are_not_marked_as_text():
    table = pd.DataFrame({"player": ["-Nx_3", "-7"], "x": [-1.5, None], "text": ["-1e-3", "-"]}, index=[4, 4])
    assert as_csv(table) == "player,x,text\n-Nx_3,-1.5,-1e-3\n-7,,-\n"


def test_a_bracket_or_a_blank_line_does_not_end_a_latex_row():
    latex = as_latex([Column("Event", ["[MASK]", "*a\n\nb"])], "Events.", "events")
    assert "\n{[}MASK{]} \\\\\n{*}a b \\\\\n" in latex


def test_names_in_any_script_are_drawn_or_spelt_out(study):
    names = ["уровень", "关卡开始", "시작", "مستوى", "ด่าน", "win 🏆", "a\x07b", "\U0010fffd"]
    with study.artifact("player2vec_fig2") as artifact, warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)  # as for a missing glyph
        warnings.simplefilter("ignore", DeprecationWarning)  # pyparsing's, under matplotlib 3.10.0, is both
        figure, (bars, text) = plt.subplots(2)
        bars.barh(range(len(names)), 1, tick_label=[shorten(name, 30) for name in names])
        card(text, "Names", wrap(names, 40, 10))
        artifact.figure(figure, pd.DataFrame({"name": names}), "Names.")
    assert [fonts.drawable(names[place]) for place in (0, -2, -1)] == ["уровень", r"a\x07b", r"\U0010fffd"]
    assert pd.read_csv(study.folder / "player2vec_fig2.csv")["name"].tolist() == names


def test_the_index_needs_no_other_file(study):
    for name in ("player2vec_fig1", "player2vec_fig2"):
        (study.folder / "player2vec_fig1.png").unlink(missing_ok=True)  # as if moved into a manuscript
        with study.artifact(name) as artifact:
            artifact.figure(plt.figure(), pd.DataFrame({"x": [1]}), "Empty.")
    (source,) = re.findall(r'<img src="([^"]*)"', (study.folder / "index.html").read_text())
    picture = base64.b64decode(source.removeprefix("data:image/png;base64,"))
    assert picture == (study.folder / "player2vec_fig2.png").read_bytes()


@pytest.mark.parametrize("name", ["a\\..\\b:c.csv", "..csv", "a\u2215b *?.csv"])
def test_a_logs_name_cannot_lead_out_of_the_figures(study, tmp_path, name):
    folder = Study(str(tmp_path / name), "smoke").folder
    assert folder.parent == tmp_path and re.fullmatch(r"\w[\w-]*", folder.name)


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


def test_a_users_pdf_beside_a_table_stays(tmp_path):
    (mine := tmp_path / "player2vec_table2.pdf").write_text("compiled from the .tex")
    Artifact(tmp_path, "player2vec_table2", "Data: none.", {}).table(pd.DataFrame({"model": ["a"]}), "Caption.")
    assert mine.exists()


def test_the_papers_column_follows_ours_and_the_best_of_each_is_marked():
    table = pd.DataFrame(
        {"model": [*"abc"], "accuracy": [0.7001, 0.7004, -0.0001], "recall": 0.5, "val_loss": [2.0, 1, None]}
    )
    table = table.assign(accuracy_sd=0.01, paper_recall=0.1, paper_accuracy=[0.1, 0.2, 0.3])
    assert as_markdown(
        columns_of(cells_of(chosen(table, ["model", "accuracy", "accuracy_sd", "val_loss", "absent"])))
    ).splitlines() == [
        "| Model | Accuracy ↑ | Accuracy (paper) | Val loss ↓ |",
        "| --- | ---: | ---: | ---: |",
        "| a | **0.700** ± 0.010 | 0.100 | 2.000 |",
        "| b | **0.700** ± 0.010 | 0.200 | **1.000** |",
        "| c | 0.000 ± 0.010 | **0.300** | – |",
    ]
    assert list(readable(table))[1:5] == ["Accuracy", "Accuracy (paper)", "Recall", "Recall (paper)"]


def test_each_of_the_papers_tables_is_one_float():
    tables = {name: entry for name, entry in read_manifest(COMMITTED).items() if name in NUMBERED and "cells" in entry}
    floats = [
        as_latex(columns_of(entry["cells"]), "", name).count(r"\begin{tabular}") for name, entry in tables.items()
    ]
    assert floats == [1] * 6
