"""What the README and the docs quote from the published results, so that no number there is typed in.

A page has `<!-- holds("Seeds barely matter") -->`, and then the answer, up to `<!-- end -->`.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd
from jinja2 import TemplateError
from jinja2.sandbox import SandboxedEnvironment

from paperkit.analysis.verdicts import FAILS, HOLDS, OPEN, OURS, UNTESTED, VERDICTS, whose
from paperkit.errors import PaperkitError
from paperkit.report.manifest import PUBLISHED_SUFFIX, read_manifest
from paperkit.report.tables import Column, as_markdown, columns_of, escape_markdown, legend

QUOTE = re.compile(r"(<!-- (\w+\([^\n]*?\)) -->)((?:(?!<!--).)*)(<!-- end -->)?", re.DOTALL)
_QUESTIONS = ("table", "cell", "bench", "bench_cell", "minutes", "verdicts", "tally", "holds", "measured")
_MARKS = {HOLDS: "✓ holds", FAILS: "✗ **does not hold**", OPEN: "inconclusive", UNTESTED: "–"}


@dataclass
class Quotes:
    folder: Path  # of the published studies

    def filled(self, page: str) -> str:
        names = {name: getattr(self, name) for name in _QUESTIONS}

        def answer(found: re.Match[str]) -> str:
            if not found[4]:
                raise PaperkitError(f"In the docs, {found[1]} has no <!-- end --> after it.")
            try:
                text = str(SandboxedEnvironment().compile_expression(found[2])(**names))
            except (LookupError, OSError, TemplateError, TypeError) as error:
                raise PaperkitError(f"The published results do not answer {found[2]}: {error!r}.") from error
            return found[1] + "\n" * text.endswith("\n") + text + found[4]

        return QUOTE.sub(answer, page)

    def table(self, name: str, *titles: str, data: str = "simulated") -> str:
        """With its caption. `titles` choose among the columns after the first."""
        entry = read_manifest(self._study(data))[name]
        first, *rest = columns_of(entry["cells"])
        if absent := {*titles} - {column.measure for column in rest}:
            raise KeyError(*absent)
        columns = [first, *(column for column in rest if not titles or column.measure in titles)]
        return f"{escape_markdown(entry['caption'] + legend(columns))}\n\n{as_markdown(columns)}"

    def cell(self, name: str, row: str, title: str, data: str = "simulated") -> str:
        """Without its spread."""
        return _value(_columns(self._study(data), name), row, title)

    def bench(self, name: str) -> str:
        return as_markdown(_columns(self.folder / "bench", name))

    def bench_cell(self, name: str, row: str, title: str) -> str:
        return _value(_columns(self.folder / "bench", name), row, title)

    def minutes(self, start: str, data: str = "simulated") -> str:
        """Of the notebooks whose names start so."""
        times = pd.read_csv(self._study(data) / "run_times.csv")
        return f"{max(1, times['seconds'].groupby(times['notebook'].str[: len(start)]).sum().loc[start] / 60):.0f}"

    def verdicts(self) -> str:
        """Each claim against each log: a table a paper, then our controls. † follows runs that are still improving."""
        marks = self._claims["verdict"].map(_MARKS) + self._claims["still_improving"].map({True: " †", False: ""})
        tables = []
        for owner, claims in sorted(self._claims.groupby("owner", sort=False), key=lambda group: group[0] == OURS):
            rows = [["Claim", *map(escape_markdown, self._logs)], ["---"] * (1 + len(self._logs))]
            for claim, by_log in claims.groupby("claim", sort=False):
                cells = dict(zip(by_log["data"], marks[by_log.index], strict=True))
                rows.append([escape_markdown(claim), *(cells.get(log, "") for log in self._logs)])
            tables.append(f"### {escape_markdown(owner)}\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows))
        return "\n".join(tables)

    def tally(self) -> str:
        """Of the papers' own claims."""
        theirs = self._claims[self._claims["owner"] != OURS]
        counts = pd.crosstab(theirs["data"], theirs["verdict"]).reindex(self._logs, columns=VERDICTS, fill_value=0)
        titles = ("Hold", "Do not hold", "Inconclusive", "Cannot be tested")
        columns = (Column(title, [*map(str, counts[verdict])]) for title, verdict in zip(titles, VERDICTS, strict=True))
        return as_markdown([Column("Log", self._logs), *columns])

    def holds(self, claim: str) -> str:
        """On how many of the logs that can test it."""
        verdicts = self._tested(claim)["verdict"]
        count = (verdicts == HOLDS).sum()
        return f"all {count}" if count == len(verdicts) else f"{count or 'none'} of the {len(verdicts)}"

    def measured(self, claim: str) -> str:
        """From the lowest value on any log to the highest."""
        values = self._tested(claim)["value"]
        return " to ".join(dict.fromkeys(f"{value:z.2f}" for value in (values.min(), values.max())))

    def _study(self, data: str) -> Path:
        return self.folder / (data + PUBLISHED_SUFFIX)

    def _tested(self, claim: str) -> pd.DataFrame:
        return self._claims[self._claims["verdict"] != UNTESTED].set_index("claim").loc[[claim]]

    @cached_property
    def _logs(self) -> list[str]:
        names = (path.parent.name.removesuffix(PUBLISHED_SUFFIX) for path in self.folder.glob("*/claims.csv"))
        return sorted(names, key=lambda name: (name != "simulated", name))

    @cached_property
    def _claims(self) -> pd.DataFrame:
        def read(log: str) -> pd.DataFrame:
            words, numbers = (pd.read_csv(self._study(log) / f"{name}.csv") for name in ("claims", "claims_values"))
            return numbers.merge(words[["claim"]].assign(owner=words["source"].map(whose))).assign(data=log)

        return pd.concat(map(read, self._logs), ignore_index=True)


def _columns(folder: Path, name: str) -> list[Column]:
    return columns_of(read_manifest(folder)[name]["cells"])


def _value(columns: list[Column], row: str, title: str) -> str:
    column = {column.title: column for column in columns}[title]
    value, _, _ = dict(zip(columns[0].cells, column.parts, strict=True))[row]
    return escape_markdown(value)
