import shutil
from pathlib import Path

import jupytext
import pandas as pd
import pytest

from paperkit import PaperkitError, store
from paperkit.analysis.estimates import Interval
from paperkit.analysis.verdicts import Claims
from paperkit.commands.publish import _BLOCKS, _HEADLINE, _headlines, publish
from paperkit.report.artifacts import Artifact
from paperkit.report.findings import claims_by_log
from paperkit.study import Study

ROOT = Path(__file__).parents[2]
PAGE = "<!-- claims -->\n<!-- end -->\n\n<!-- results: game -->\nkept\n<!-- end -->\n"


@pytest.fixture
def clone(tmp_path, monkeypatch):
    for folder in ("notebooks", "data/published"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    store.write_text(tmp_path / "docs/findings.md", PAGE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PAPERKIT_FIGURES", str(tmp_path / "figures"))
    return tmp_path


def finish_claims(data, value):
    """As if notebook 06 alone had run."""
    claims, folder = Claims(), Study(data).folder
    with claims.test("player2vec", "4.1", "a | b") as claim:
        claim.above(0, Interval(value, value - 1, value + 1), "measure")
    for name, table in (("claims", claims.table()), ("claims_values", claims.numbers())):
        Artifact(folder, name, f"Data: {data}.", {"notebook": "06_claims"}).table(table, "Caption.")
    (folder / "notebooks").mkdir(exist_ok=True)
    jupytext.write(jupytext.read("notebooks/06_claims.py"), folder / "notebooks/06_claims.ipynb", fmt="ipynb")


def test_each_log_replaces_its_own_column_and_leaves_the_rest(clone):
    for data, value in (("simulated", 0), ("game.csv", -5), ("simulated", 5)):
        finish_claims(data, value)
        publish(data)
    page = (clone / "docs/findings.md").read_text()
    assert "| Claim | Needs | simulated | game |" in page and "-->\nkept\n<!--" in page
    assert r"a \| b (player2vec §4.1) | above 0 | **holds**<br>5.000 (4.000 to 6.000) | **does not hold**<br>-5" in page


def test_a_notebook_that_failed_or_has_changed_is_refused(clone):
    finish_claims("simulated", 0)
    (Study().folder / "notebooks/03_player2vec.partial.ipynb").touch()
    with pytest.raises(PaperkitError, match=r"03_player2vec\.py has not run to its end"):
        publish("simulated")
    assert (clone / "docs/findings.md").read_text() == PAGE


def test_the_committed_pages_show_the_committed_findings():
    findings = pd.read_csv(ROOT / "docs/findings.csv", dtype={"section": str})
    assert claims_by_log(findings) in (ROOT / "docs/findings.md").read_text("utf-8")
    assert claims_by_log(findings, _HEADLINE) in (ROOT / "README.md").read_text("utf-8")
    own = pd.read_csv(ROOT / "figures/simulated-laptop/claims_values.csv")
    pd.testing.assert_frame_equal(findings.loc[findings["data"] == "simulated", list(own)].infer_objects(), own)
    assert set(_HEADLINE) <= set(own["claim"])


def test_the_committed_pages_show_the_committed_tables():
    pages = "".join(path.read_text("utf-8") for path in (ROOT / "README.md", *ROOT.glob("docs/*.md")))
    for kind in _BLOCKS:
        assert f"<!-- {kind}: simulated -->\n{_headlines(ROOT / 'figures/simulated-laptop', kind)}<!-- end" in pages
