import shutil

import matplotlib.pyplot as plt
import pandas as pd
import pytest

from paperkit.report.artifacts import Artifact
from paperkit.report.index import write_index
from paperkit.report.latex import as_latex
from paperkit.report.manifest import read_manifest
from paperkit.report.page import Page
from paperkit.report.tables import columns_of
from tests.test_notebooks import COMMITTED

NAMES = [
    "チュートリアルステージクリア",
    "завершение_обучения",
    "Zażółć «ðø» λ≥1 🏆",
    "-3 & 50% #$_^~\\{}<b>",
    "[MASK]",
    "W" * 70,
    "a\x07b “c”",
]
NAMES += ["bắt_đầu_trò_chơi"]


@pytest.fixture(scope="session")
def studies(tmp_path_factory):
    """The published ones; the same results by today's code, beside them as a user's are; and a log's odd text."""
    again, odd = (tmp_path_factory.mktemp(name) for name in ("again", "odd"))
    shutil.copytree(COMMITTED, again, dirs_exist_ok=True)
    write_index(again, COMMITTED)
    for name, entry in read_manifest(again).items():
        if "cells" in entry:
            (again / f"{name}.tex").write_text(as_latex(columns_of(entry["cells"]), entry["caption"], name), "utf-8")

    shares = {f"segment {n}{end}": 0.25 for n in range(12) for end in ("", "_low", "_high")}
    tables = {
        "names": pd.DataFrame({"event": NAMES, "accuracy": -0.5, "reason": " ".join(NAMES[2:5]) * 3}),
        "titles": pd.DataFrame({"segment": [1, 2], **{f"mean {name}": 123456.789 for name in NAMES}}),
        "wide": pd.DataFrame({"attribute": "country", "group": NAMES * 10, **shares}),
        "empty": pd.DataFrame({"model": [], "auroc": []}),
    }
    source = f"Data: {'_'.join(NAMES)}.csv."
    for name, table in tables.items():
        Artifact(odd, f"players_{name}", source, {"data": NAMES[5]}).table(table, "Caption.", shares=shares)
    Artifact(odd, "players_map", source, {}).figure(plt.figure(), tables["names"], "Caption.")
    page = Page(odd, NAMES[5], source)
    page.section(NAMES[3], NAMES[5], NAMES, list(read_manifest(odd)))
    (odd / "players").mkdir()
    (odd / "players/churn.csv").touch()
    page.write(odd / "players/report.html", {"churn.csv": "Is there.", "absent.csv": "Is not."})
    return {"published": COMMITTED.parent, "again": again, "odd": odd}
