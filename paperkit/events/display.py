"""What was read from a log, for a terminal and for a notebook."""

import html
from typing import TYPE_CHECKING, Any

from paperkit.errors import counted, printable
from paperkit.readers.fields import MODELLED
from paperkit.readers.layouts import LAYOUTS, Layout

if TYPE_CHECKING:
    from paperkit.events.log import EventLog

_FATES = {**dict.fromkeys(MODELLED, "kept"), "clock": "measures disorder", "ignore": "left out"}
_HEADINGS = ("Field", "Kind", "Fate", "Why")
_MOST_FILES = 10


def as_facts(log: "EventLog") -> dict[str, Any]:
    fields = {f.name: {"kind": f.kind, "fate": _FATES[f.kind], "reason": f.reason} for f in log.fields}
    return {**log.summary(), "session_gap": log.description.session_gap, **log.report, "fields": fields}


def as_text(log: "EventLog") -> str:
    parts = [_aligned(as_overview(log))]
    if log.fields:
        parts.append(_aligned([_HEADINGS, *_fields(log)]))
    if notes := log.report["notes"]:
        parts.append("\n".join(map(printable, notes)))
    return "\n\n".join(parts)


def as_html(log: "EventLog") -> str:
    def table(rows: list[tuple[str, ...]], headings: tuple[str, ...] = ()) -> str:
        def line(cells: tuple[str, ...], tag: str) -> str:
            return "".join(f'<{tag} style="text-align:left">{html.escape(printable(c))}</{tag}>' for c in cells)

        lines = [line(headings, "th")] * bool(headings) + [line(row, "td") for row in rows]
        return f"<table>{''.join(f'<tr>{cells}</tr>' for cells in lines)}</table>"

    fields = _fields(log)
    kept = [row for row in fields if row[1] != "ignore"]
    parts = [table(as_overview(log)), *(f"<p>{html.escape(printable(note))}</p>" for note in log.report["notes"])]
    if kept:
        parts.append(table(kept, _HEADINGS))
    if left := fields[len(kept) :]:
        parts.append(f"<details><summary>Fields left out: {len(left):,}</summary>{table(left, _HEADINGS)}</details>")
    # The classes keep MathJax from typesetting a log's dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def as_overview(log: "EventLog") -> list[tuple[str, ...]]:
    summary, report, described = log.summary(), log.report, log.description
    columns = {"event": [], **report["columns"]}
    titles = {"date": "Date column", "detail": "Event detail", "event_id": "Event id"}
    rows: list[tuple[str, ...]] = [("Layout", LAYOUTS.get(report["layout"], Layout()).title)]
    for role in sorted(columns, key=["player", "time", "date", "event", "detail", "event_id"].index):
        names = [columns[role]] if isinstance(columns[role], str) else columns[role]
        rows.append(
            (
                titles.get(role, f"{role.title()} column"),
                (", " if role == "detail" else ", else ").join(names) or "none",
            )
        )
    zone = (
        f" ({'epochs and ' * report['local_epochs']}times with no zone were read as {described.timezone})"
        if described.timezone
        else ""
    )
    rows += [
        ("Events", f"{summary['events']:,} of {counted(summary['event_types'], 'type')}"),
        ("Players", f"{summary['players']:,}" + " (a selection; the counts of rows are the source's)" * log.is_view),
        ("Sessions", f"{summary['sessions']:,}, split at gaps of {described.session_gap}"),
        ("Time span", f"{summary['start']} to {summary['end']}{zone}"),
        ("Revenue", _revenue(report)),
        ("Rows read", f"{report['rows']:,}" + f" from {report['tables']:,} files or sheets" * (report["tables"] > 1)),
        ("Rows dropped", _counts(report["dropped"]) or "none"),
        ("Kept with no time", f"{report['events_without_time']:,}"),
        ("Kept though identical", f"{report['identical_rows']:,}"),
        ("Out of order", f"{report['out_of_order']:.1%} of events are earlier than their player's previous row"),
    ]
    if report["encodings"]:
        rows.append(("Encoding", ", ".join(report["encodings"])))
    if report["skipped_lines"]:
        rows.append(("Lines skipped", _counts(report["skipped_lines"])))
    skipped = [f"{name}: {reason}" for name, reason in report["skipped_files"].items()]
    if len(skipped) > _MOST_FILES:
        skipped[_MOST_FILES:] = [f"and {len(skipped) - _MOST_FILES:,} more, which --json lists"]
    return rows + [("Files skipped" * (place == 0), text) for place, text in enumerate(skipped)]


def _revenue(report: dict[str, Any]) -> str:
    if not (found := report["revenue"]):
        return f"none: {report['revenue_note']}"
    total = f"{found['total']:,.2f} {found['currency'] or '(no currency is named)'}"
    return f"{total} from {counted(found['payers'], 'payer')}: {report['revenue_note']}"


def _fields(log: "EventLog") -> list[tuple[str, ...]]:
    ordered = sorted(log.fields, key=lambda field: field.kind == "ignore")
    return [(field.name, field.kind, _FATES[field.kind], field.reason) for field in ordered]


def _counts(counts: dict[str, int]) -> str:
    return "; ".join(f"{count:,} ({reason})" for reason, count in counts.items())


def _aligned(rows: list[tuple[str, ...]]) -> str:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(44, max(map(len, column))) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
