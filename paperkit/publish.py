"""`make publish`: copy a finished default run into the committed notebooks and the docs' tables."""

import re
from pathlib import Path
from typing import Any

import jupytext
import pandas as pd

from paperkit import store
from paperkit.errors import PaperkitError
from paperkit.report.artifacts import read_manifest, title_of
from paperkit.report.tables import as_markdown, escape_markdown
from paperkit.reproduce import find_notebooks
from paperkit.study import Study

_HEADLINES = {
    "player2vec_table2": ("size", "accuracy", "value_accuracy", "perplexity", "paper_accuracy"),
    "structformer_table2": ("size", "accuracy", "f1", "val_loss", "collapsed_seeds", "paper_accuracy"),
}
_PAGES = ("README.md", "docs/real-logs.md")


def publish(data: str) -> None:
    """A page gets a study's tables between `<!-- results: NAME -->` and `<!-- end -->`."""
    study = Study(data)
    name = study.name
    executed = {path: _finished(path, study) for path in find_notebooks(study.root)}
    block = re.compile(rf"(<!-- results: {re.escape(name)} -->\n).*?(<!-- end -->)", re.DOTALL)
    pages = {path: text for page in _PAGES if block.search(text := (path := study.root / page).read_text("utf-8"))}
    if not pages:
        raise PaperkitError(f"No page asks for {name}. Add <!-- results: {name} --> and <!-- end --> to {_PAGES[-1]}.")
    for path, text in pages.items():
        store.write_text(path, block.sub(lambda found: f"{found[1]}{_headlines(study.folder)}{found[2]}", text))
    if study.is_simulated:  # a real log's outputs show its rows, so they stay out of the repository
        for path, notebook in executed.items():
            jupytext.write(_tidy(notebook), path.with_suffix(".ipynb"), fmt="ipynb")


def _finished(source: Path, study: Study) -> Any:
    """The source notebook, with the outputs of its executed copy."""
    path = study.folder / "notebooks" / f"{source.stem}.ipynb"
    notebook = jupytext.read(source)
    ours = [cell for cell in notebook.cells if cell.cell_type == "code"]
    ran = [cell for cell in jupytext.read(path).cells if cell.cell_type == "code"] if path.exists() else []
    ran = [cell for cell in ran if "injected-parameters" not in cell.metadata.get("tags", ())]
    if [cell.source for cell in ours] != [cell.source for cell in ran]:
        raise PaperkitError(f"{source.name} has not run to its end as it now stands. Run make reproduce first.")
    for cell, executed in zip(ours, ran, strict=True):
        cell.outputs = executed.outputs
    return notebook


def _tidy(notebook: Any) -> Any:
    """No progress bars, and ids and counts that repeat, so that a diff shows only what changed."""
    count = 0
    for place, cell in enumerate(notebook.cells):
        cell.id = f"cell-{place}"
        if cell.cell_type == "code":
            cell.execution_count = count = count + 1
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
            for output in cell.outputs:
                if "execution_count" in output:
                    output.execution_count = count
    return notebook


def _headlines(folder: Path) -> str:
    manifest, parts = read_manifest(folder), []
    for name, wanted in _HEADLINES.items():
        if manifest[name]["kind"] != "table":
            parts.append(escape_markdown(manifest[name]["caption"]) + "\n")
            continue
        table = pd.read_csv(folder / f"{name}.csv", dtype_backend="numpy_nullable")
        columns = ["model", *(column for metric in wanted for column in (metric, f"{metric}_sd") if column in table)]
        parts.append(
            f"**{title_of(name)}.** {escape_markdown(manifest[name]['caption'])}\n\n{as_markdown(table[columns])}"
        )
    return "\n".join(parts)
