"""Every published log's verdicts in one file, and that file as a table of claims against logs."""

from pathlib import Path

import pandas as pd

from paperkit import store
from paperkit.analysis.verdicts import FAILS, HOLDS, OPEN, UNTESTED, VERDICTS
from paperkit.report.tables import escape_markdown

_MARKS = {HOLDS: "**holds**", FAILS: "**does not hold**", OPEN: "inconclusive"}
_SHORT = {"Behavior Structformer": "Structformer"}


def record_findings(path: Path, data: str, folder: Path, source: str) -> pd.DataFrame:
    """Puts the claims of the study in `folder` in place of that log's earlier ones. Returns all logs'."""
    claims = pd.read_csv(folder / "claims.csv", dtype=str)[["paper", "section", "claim"]]
    rows = claims.merge(pd.read_csv(folder / "claims_values.csv"), on="claim").assign(data=data, source=source)
    earlier = pd.read_csv(path, dtype={"section": str, "data": str}) if path.exists() else rows
    logs = dict(tuple(earlier.groupby("data", sort=False))) | {data: rows}
    findings = pd.concat(logs.values(), ignore_index=True)
    store.write_text(path, findings.to_csv(index=False, float_format="%.6g", lineterminator="\n"))
    return findings


def claims_by_log(findings: pd.DataFrame, only: tuple[str, ...] = ()) -> str:
    """Markdown. With `only`: those claims' verdicts alone, and a count over all claims."""
    logs, by_claim = list(findings["data"].unique()), dict(tuple(findings.groupby("claim", sort=False)))
    rows = [["Claim", *([] if only else ["Needs"]), *map(escape_markdown, logs)]]
    for claim in (claim for claim in only or by_claim if claim in by_claim):
        first = by_claim[claim].iloc[0]
        cells = {row.data: _cell(row, bool(only)) for row in by_claim[claim].itertuples()}
        needs = [f"{row.side} {row.threshold:g}" for row in by_claim[claim].dropna().itertuples()] or ["–"]
        where = "" if only else f" ({_SHORT.get(first['paper'], first['paper'])} §{first['section']})"
        rows.append(
            [escape_markdown(claim + where), *([] if only else needs[:1]), *(cells.get(log, "") for log in logs)]
        )
    if only:
        counts = findings.groupby(["data", "verdict"]).size()
        tallies = (" / ".join(str(counts.get((log, verdict), 0)) for verdict in VERDICTS) for log in logs)
        rows.append([f"All {len(by_claim)}: hold / do not hold / inconclusive / cannot be tested", *tallies])
    rows.insert(1, ["---"] * len(rows[0]))
    sources = [] if only else ["", *(f"- {escape_markdown(source)}" for source in findings["source"].unique())]
    return "\n".join([*(f"| {' | '.join(row)} |" for row in rows), *sources]) + "\n"


def _cell(row: pd.Series, short: bool) -> str:
    if row.verdict == UNTESTED:
        return "cannot be tested"
    interval = f" ({row.value_low:z.3f} to {row.value_high:z.3f})" if row.value_low < row.value_high else ""
    mark = _MARKS[row.verdict] + " †" * (getattr(row, "still_improving", False) is True)
    return mark if short else f"{mark}<br>{row.value:z.3f}{interval}"
