import shutil
from pathlib import Path

import jupytext
import pandas as pd
import pytest

from paperkit import PaperkitError, store
from paperkit.analysis.estimates import Interval
from paperkit.analysis.verdicts import Claims
from paperkit.commands.publish import publish
from paperkit.report.artifacts import Artifact
from paperkit.report.manifest import read_manifest
from paperkit.report.quotes import Quotes
from paperkit.study import Study
from tests.benchmarks.saving import save

ROOT = Path(__file__).parents[2]
PAGE = """[A log](../figures/published/game-laptop/claims.md)

<!-- verdicts() --><!-- end -->

It holds on <!-- holds("a | b") --><!-- end --> logs, in <!-- minutes("0") --><!-- end --> minutes.
"""


@pytest.fixture
def clone(tmp_path, monkeypatch):
    for folder in ("notebooks", "data/published"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    store.write_text(tmp_path / "docs/findings.md", PAGE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PAPERKIT_FIGURES", str(tmp_path / "figures"))
    return tmp_path


def finish_claims(data, value, *others):
    """As if notebook 06 alone had run."""
    claims, folder = Claims(), Study(data).folder
    with claims.test("player2vec", "4.1", "a | b") as claim:
        claim.above(0, Interval(value, value - 1, value + 1), "measure")
    tables = {"claims": claims.table(), "claims_values": claims.numbers()} | dict.fromkeys(others, claims.table())
    for name, table in tables.items():
        Artifact(folder, name, f"Data: {data}.", {"notebook": "06_claims"}).table(table, "Caption.")
    (folder / "notebooks").mkdir(exist_ok=True)
    notebook = jupytext.read("notebooks/06_claims.py")
    notebook.metadata["papermill"] = {"duration": 180.2}
    jupytext.write(notebook, folder / "notebooks/06_claims.ipynb", fmt="ipynb")


def test_each_log_replaces_its_own_column_and_leaves_the_rest(clone):
    for data, value in (("simulated", 0), ("game.csv", -5), ("simulated", 5)):
        finish_claims(data, value)
        publish(data)
    page = (clone / "docs/findings.md").read_text()
    assert "| Claim | simulated | game |" in page and r"| a \| b | ✓ holds | ✗ **does not hold** |" in page
    assert "-->1 of the 2<!--" in page and "-->3<!--" in page


def test_only_scores_are_published_of_a_real_log_and_only_if_a_page_asks(clone):
    finish_claims("simulated", 0)
    publish("simulated")
    for data in ("game.csv", "private.csv"):
        finish_claims(data, 0, "player2vec_segments")
    publish("game.csv")
    with pytest.raises(PaperkitError, match="No page asks for private"):
        publish("private.csv")
    assert sorted(path.name for path in clone.glob("figures/published/*")) == ["game-laptop", "simulated-laptop"]
    assert not list(clone.glob("figures/published/*/player2vec_segments*"))


def test_a_result_that_a_notebook_no_longer_writes_goes_and_benchmarks_stay(clone):
    published = clone / "figures/published"
    for name, others in (("first", ["claims_old"]), ("second", [])):
        for folder in (Study().folder, clone / "figures/bench"):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
        finish_claims("simulated", 0, *others)
        save(name, rows := pd.DataFrame({"case": ["a"], "ratio": [2.0]}), rows, clone / "figures/bench")
        publish("simulated")
        assert len(list(published.glob("*/claims_old.*"))) == 3 * len(others)
    assert list(read_manifest(published / "bench")) == ["first", "second"]
    assert "-->2.000<!--" in Quotes(published).filled('<!-- bench_cell("first", "a", "Ratio") --><!-- end -->')


def test_a_notebook_that_failed_or_has_changed_is_refused(clone):
    finish_claims("simulated", 0)
    (Study().folder / "notebooks/03_player2vec.partial.ipynb").touch()
    with pytest.raises(PaperkitError, match=r"03_player2vec\.py has not run to its end"):
        publish("simulated")
    assert (clone / "docs/findings.md").read_text() == PAGE and not (clone / "figures/published").exists()


@pytest.mark.parametrize(
    "question", ['holds("No such claim")', 'minutes("9")', 'table("claims", "Nothing")', "other()"]
)
def test_a_question_with_no_answer_is_refused(question):
    with pytest.raises(PaperkitError, match="do not answer"):
        Quotes(ROOT / "figures/published").filled(f"<!-- {question} -->old<!-- end -->")


def test_a_quote_with_no_end_is_refused_and_swallows_nothing():
    with pytest.raises(PaperkitError, match="has no <!-- end -->"):
        Quotes(ROOT / "figures/published").filled("<!-- tally() --> Prose. <!-- tally() --><!-- end -->")


def test_a_repeat_keeps_the_first_time_and_part_of_a_benchmark_is_refused(clone):
    (bench := clone / "figures/bench").mkdir(parents=True)
    save("speed", rows := pd.DataFrame({"case": ["a", "b"]}), rows, bench)
    finish_claims("simulated", 0)
    publish("simulated")
    notebook = jupytext.read(path := Study().folder / "notebooks/06_claims.ipynb")
    notebook.metadata |= {"papermill": {"duration": 5}, "is_repeat": True}
    jupytext.write(notebook, path, fmt="ipynb")
    publish("simulated")
    assert "-->3<!--" in (clone / "docs/findings.md").read_text()
    save("speed", rows[:1], rows[:1], bench)
    with pytest.raises(PaperkitError, match="rows that yours lacks: 'b'"):
        publish("simulated")
