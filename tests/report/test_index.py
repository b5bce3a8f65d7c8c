import html
import re

import pandas as pd

from paperkit.analysis.estimates import Interval
from paperkit.analysis.verdicts import Claims
from paperkit.report.artifacts import Artifact
from paperkit.report.manifest import CONTENTS, heading_of, read_manifest
from tests.test_notebooks import COMMITTED


def text_of(folder):
    page = re.sub(r"(?s)<style>.*?</style>|<[^>]*>", " ", (folder / "index.html").read_text("utf-8"))
    return " ".join(html.unescape(page).split())


def save(folder, name, table, published=None):
    Artifact(folder, name, "Data: a game.", {"data": "game.csv"}, published=published).table(table, "Caption.")


def verdicts(*values):
    claims = Claims()
    for words, value in zip(("First", "Second", "Third", "Ours"), values, strict=True):
        with claims.test("player2vec", "4", words, is_ours=words == "Ours") as claim:
            claim.above(0, Interval(value, value - 1, value + 1), "measure")
    return claims.table()


def test_the_tally_keeps_our_controls_apart_and_is_compared_with_the_published(tmp_path):
    save(tmp_path / "published", "claims", verdicts(5, 5, 0, -5))
    save(tmp_path, "claims", verdicts(5, -5, 0, -5), tmp_path / "published")
    text = text_of(tmp_path)
    assert "reproduce on game.csv?" in text and "1 of the papers' 3 claims holds here." in text
    assert "does not hold: “Second”." in text and "player2vec 1 1 1 0 Our controls 0 1 0 0" in text
    assert "3 of the 4 verdicts are the same as the published ones." in text
    assert "published" not in text_of(tmp_path / "published")


def test_published_scores_match_by_row_and_stay_as_they_were(tmp_path):
    save(
        published := tmp_path / "published", "yours_scores", pd.DataFrame({"model": [*"aab"], "auroc": [0.1, 0.2, 0.3]})
    )
    before = {path: path.read_bytes() for path in published.iterdir()}
    save(tmp_path, "yours_scores", pd.DataFrame({"model": [*"baac"], "auroc": 0.5}), published)
    assert "AUROC (published) b 0.500 0.300 a 0.500 0.100 a 0.500 0.200 c 0.500 –" in text_of(tmp_path)
    assert {path: path.read_bytes() for path in published.iterdir()} == before


def test_results_come_in_their_papers_order_and_others_last(tmp_path):
    names = [
        "player2vec_table2",
        "player2vec_fig4",
        "player2vec_mine",
        "structformer_table3",
        "structformer_fig4",
        "a_b",
    ]
    for name in sorted(names):
        save(tmp_path, name, pd.DataFrame({"x": [1]}))
    assert list(read_manifest(tmp_path)) == names
    assert [*map(heading_of, names[1:3])] == ["Figure 4: t-SNE of players", "mine"]


def test_the_contents_name_exactly_the_published_results():
    listed = [f"{part}_{key}".rstrip("_") for part, about in CONTENTS.items() for key in about["results"]]
    assert listed == list(read_manifest(COMMITTED))


def test_an_earlier_releases_claims_are_shown_with_no_tally(tmp_path):
    save(tmp_path / "published", "claims", verdicts(5, 5, 0, -5)[["claim", "source", "verdict"]])
    save(tmp_path, "claims", verdicts(5, 5, 0, -5).drop(columns="source"), tmp_path / "published")
    assert "There is no tally" in (text := text_of(tmp_path)) and "Verdict (published)" not in text and "Third" in text
