"""One figure or table, saved in each of its formats and shown in the notebook."""

import textwrap
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from filelock import FileLock
from IPython.display import Image, Markdown, display
from matplotlib.figure import Figure

from paperkit import store
from paperkit.report.fonts import drawable
from paperkit.report.index import write_index
from paperkit.report.latex import as_latex
from paperkit.report.manifest import add_to_manifest, read_manifest, title_of
from paperkit.report.table_files import as_csv
from paperkit.report.tables import as_markdown, cells_of, chosen, columns_of, escape_markdown, legend
from paperkit.training.runs import Run


@dataclass(frozen=True)
class Artifact:
    """One numbered result. Saving it replaces every file of its earlier version, and shows it in the notebook."""

    folder: Path
    name: str
    source: str  # the data and the profile, in words
    provenance: dict[str, Any]
    for_runs: Callable[[list[Run]], "Artifact | None"] | None = None  # another place, if these runs do not belong here
    published: Path | None = None  # the study that the index shows beside this one

    def figure(self, figure: Figure, numbers: pd.DataFrame, caption: str, runs: Iterable[Run] = ()) -> None:
        """A PNG and a PDF, with the plotted `numbers` as CSV."""
        runs = list(runs)
        if self.for_runs and (other := self.for_runs(runs)):
            other.figure(figure, numbers, caption, runs)
            return
        footer = textwrap.fill(drawable(self.source), int(17 * figure.get_figwidth()))
        figure.text(1, -0.04 / figure.get_figheight(), footer, ha="right", va="top", fontsize=6.5, color="0.4")
        for suffix, metadata in {".png": {}, ".pdf": {"CreationDate": None}}.items():  # no date, so a repeat is equal
            with store.replacing(self._path(suffix)) as scratch:
                figure.savefig(scratch, bbox_inches="tight", dpi=150, metadata=metadata)
        plt.close(figure)
        self._record("figure", caption, runs, {".csv": as_csv(numbers)}, written=(".png", ".pdf"))
        display(Image(data=self._path(".png").read_bytes(), width=int(90 * figure.get_figwidth())))
        display(Markdown(self._captioned(caption)))

    def table(
        self,
        table: pd.DataFrame,
        caption: str,
        runs: Iterable[Run] = (),
        shares: Collection[str] = (),
        columns: Sequence[str] = (),
    ) -> None:
        """A CSV of plain numbers, Markdown and LaTeX. Those two show only `columns`, and `shares` as percentages."""
        runs = list(runs)
        if self.for_runs and (other := self.for_runs(runs)):
            other.table(table, caption, runs, shares, columns)
            return
        cells = cells_of(chosen(table, columns), shares)
        shown = columns_of(cells)
        markdown = f"{self._captioned(caption + legend(shown))}\n\n{as_markdown(shown)}"
        latex = as_latex(shown, f"{caption}{legend(shown)} {self.source}", self.name)
        self._record("table", caption, runs, {".csv": as_csv(table), ".md": markdown, ".tex": latex}, cells=cells)
        display(Markdown(markdown))

    def unsupported(self, reason: str) -> None:
        caption = f"This log cannot support this result. {reason}"
        self._record("unsupported", caption, (), {".md": self._captioned(caption) + "\n"})
        display(Markdown(self._captioned(caption)))

    def _path(self, suffix: str) -> Path:
        return self.folder / f"{self.name}{suffix}"

    def _captioned(self, caption: str) -> str:
        return f"**{title_of(self.name)}.** {escape_markdown(f'{caption} {self.source}')}"

    def _record(
        self,
        kind: str,
        caption: str,
        runs: Iterable[Run],
        texts: dict[str, str],
        written: tuple[str, ...] = (),
        **more: Any,
    ) -> None:
        for suffix, text in texts.items():
            store.write_text(self._path(suffix), text)
        # Only files that an earlier version listed: a PDF beside a table is the user's.
        for file in read_manifest(self.folder).get(self.name, {}).get("files", ()):
            if (suffix := Path(file).suffix) not in (*written, *texts):
                self._path(suffix).unlink(missing_ok=True)
        entry = {
            "kind": kind,
            "caption": f"{caption} {self.source}",
            "files": [self._path(suffix).name for suffix in (*written, *texts)],
            **self.provenance,
            "runs": [run.key for run in runs],
            **more,
        }
        with FileLock(self.folder / ".lock"):
            add_to_manifest(self.folder, self.name, entry)
            write_index(self.folder, self.published)
