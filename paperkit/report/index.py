"""A study's `index.html`: whether the papers reproduce, and then every result, beside the published study's."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

from paperkit.analysis.verdicts import FAILS, OURS, VERDICTS, whose
from paperkit.report.manifest import CONTENTS, heading_of, read_manifest
from paperkit.report.page import as_shown, write_page
from paperkit.report.tables import Column, columns_of

REPORT = "players/report.html"


def write_index(folder: Path, published: Path | None = None) -> None:
    earlier = read_manifest(published) if published else {}
    results = {name: as_shown(folder, name, entry) for name, entry in read_manifest(folder).items()}
    parts: dict[str, dict[str, Any]] = {}
    for name, result in results.items():
        result |= {"heading": heading_of(name), "files": [file for file in result["files"] if (folder / file).exists()]}
        if "cells" in earlier.get(name, ()):
            result["columns"] = _beside(result["columns"], columns_of(earlier[name]["cells"]))
        elif published and result["image"]:
            result["published"] = _link(published / f"{name}.png", folder)
        key = name.partition("_")[0]
        parts.setdefault(key, CONTENTS.get(key, {"title": key}) | {"results": []})["results"].append(result)
    claims = {column.title: column.cells for column in results.get("claims", {}).get("columns", ())}
    write_page(
        folder / "index.html",
        "index.html",
        data=next((result["data"] for result in results.values() if "data" in result), folder.name),
        source=(results.get("claims") or next(iter(results.values())))["source"],
        results=results,
        parts=parts,
        verdicts=_verdicts(claims) if "Source" in claims else None,  # an older study does not tell our controls apart
        is_compared=bool(earlier.keys() & results.keys()),
        published=published and _link(published / "index.html", folder),
        report=_link(folder / REPORT, folder),
    )


def _link(path: Path, folder: Path) -> str:
    """Empty if there is no such file. A package has the published tables, and no figures."""
    return Path(os.path.relpath(path, folder)).as_posix() if path.exists() else ""


def _beside(ours: list[Column], theirs: list[Column]) -> list[Column]:
    """With the published values of the table's first score, or of its verdicts. Rows match by their first cell."""
    titles = {column.title: column for column in theirs}
    place = next((place for place, each in enumerate(ours) if each.arrow or each.title == "Verdict"), None)
    if place is None or (title := ours[place].title) not in titles or ours[0].title != theirs[0].title:
        return ours
    by_row = dict(zip(_keys(theirs[0].cells), titles[title].cells, strict=True))
    twin = Column(f"{title} (published)", [by_row.get(key, "–") for key in _keys(ours[0].cells)])
    after = place + sum(column.measure == title for column in ours)  # and after the paper's
    return [*ours[:after], twin, *ours[after:]]


def _keys(names: list[str]) -> list[tuple[str, int]]:
    """A table can have several rows a model."""
    return [(name, names[:place].count(name)) for place, name in enumerate(names)]


def _verdicts(claims: dict[str, list[str]]) -> dict[str, Any]:
    """The tally by whose claim it is, the papers' own that fail, and how many differ from the published ones."""
    rows = list(zip(claims["Claim"], map(whose, claims["Source"]), claims["Verdict"], strict=True))
    counts = Counter((owner, verdict) for _, owner, verdict in rows)
    owners = sorted(dict.fromkeys(owner for _, owner, _ in rows), key=lambda owner: owner == OURS)
    pairs = zip(claims["Verdict"], claims.get("Verdict (published)", ()), strict=False)
    return {
        "tally": {owner: [counts[owner, verdict] for verdict in VERDICTS] for owner in owners},
        "theirs": [sum(counts[owner, verdict] for owner in owners if owner != OURS) for verdict in VERDICTS],
        "failed": [claim for claim, owner, verdict in rows if verdict == FAILS and owner != OURS],
        "agreeing": [ours == theirs for ours, theirs in pairs if theirs != "–"],
    }
