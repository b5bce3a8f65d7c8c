"""`make publish`: copy finished default runs into `figures/published/`, the committed notebooks and the docs."""

import re
import shutil
from pathlib import Path
from typing import Any

import jupytext
import pandas as pd

from paperkit import store
from paperkit.commands.pairs import reconcile
from paperkit.commands.reproduce import REPEAT, SERIES, find_notebooks
from paperkit.errors import PaperkitError, counted, listing
from paperkit.report.index import REPORT, write_index
from paperkit.report.manifest import PUBLISHED_SUFFIX, read_manifest, write_manifest
from paperkit.report.quotes import Quotes
from paperkit.study import PUBLISHED, Study

# All that is published of a real log, since its other results show its rows, ids or values.
_SCORES = re.compile(r"claims.*|player2vec_(table2|controls)|structformer_(table[23]|regression)")


def publish(data: str) -> None:
    """The notebooks that have run, and the benchmarks. What has not run keeps its earlier results."""
    study = Study(data)
    published, benchmarks = study.root / PUBLISHED, study.folder.with_name("bench")
    target = published / (study.name + PUBLISHED_SUFFIX)
    paths = (study.root / "README.md", *study.root.glob("docs/*.md"))
    pages = {path: path.read_text("utf-8") for path in paths if path.exists()}
    if not study.is_simulated and not any(f"{PUBLISHED}/{target.name}/" in text for text in pages.values()):
        raise PaperkitError(f"No page asks for {study.name}. Link to a file of {PUBLISHED}/{target.name}/ in the docs.")
    sources = {path: series for series in SERIES for path in find_notebooks(study.root, series=series)}
    ran = [path for path in sources if any(_copy(path, study).parent.glob(f"{path.stem}.*"))]
    measured, earlier = read_manifest(benchmarks) if study.is_simulated else {}, read_manifest(published / "bench")
    _check_no_row_is_lost(measured, earlier)
    if not ran and not measured:
        raise PaperkitError(f"There is nothing to publish in {study.folder}. Run make reproduce first.")
    for path in ran:
        reconcile(path)  # its .ipynb is about to be replaced
    executed = {path: _finished(path, study, sources[path]) for path in ran}
    if ran:
        _publish_study(study, ran, target)
    if study.is_simulated:  # a real log's outputs show its rows, so they stay out of the repository
        for path, notebook in executed.items():
            jupytext.write(_tidy(notebook), path.with_suffix(".ipynb"), fmt="ipynb")
            reconcile(path)
        if measured:
            _replace(benchmarks, published / "bench", measured, earlier)
    for path, text in pages.items():
        store.write_text(path, Quotes(published).filled(text))
    commits = {str(entry["commit"]) for folder in published.iterdir() for entry in read_manifest(folder).values()}
    print(f"{PUBLISHED} holds results of {counted(len(commits), 'commit')}: {listing(sorted(commits))}")


def _check_no_row_is_lost(measured: dict[str, Any], earlier: dict[str, Any]) -> None:
    """A benchmark's table is replaced whole, so that its rows are from one machine."""
    for name in measured.keys() & earlier.keys():
        now, then = ({row[0] for row in each[name]["cells"]["data"]} for each in (measured, earlier))
        if lost := sorted(then - now):
            raise PaperkitError(
                f"The published benchmark {name} has rows that yours lacks: {listing(lost)}. Run those too, or take "
                f"{name} out of {PUBLISHED}/bench/manifest.json."
            )


def _publish_study(study: Study, ran: list[Path], target: Path) -> None:
    stems, earlier = {path.stem for path in ran}, read_manifest(target)
    fresh = {name: entry for name, entry in read_manifest(study.folder).items() if entry["notebook"] in stems}
    fresh = {name: entry for name, entry in fresh.items() if study.is_simulated or _SCORES.fullmatch(name)}
    _replace(study.folder, target, fresh, {name: old for name, old in earlier.items() if old["notebook"] not in stems})
    if study.is_simulated and any(name.startswith("players_") for name in fresh):  # the tables by player stay out
        note = "<p>This example comes without the files that <code>make players</code> writes beside it.</p>"
        report = (study.folder / REPORT).read_text("utf-8")
        store.write_text(target / REPORT, re.sub(r'(?s)<ul id="files">.*?</ul>', note, report))
    if read_manifest(target):
        write_index(target)
    path = target / "run_times.csv"
    seconds = pd.read_csv(path).set_index("notebook")["seconds"].to_dict() if path.exists() else {}
    about = {each.stem: jupytext.read(_copy(each, study)).metadata for each in ran}
    seconds |= {name: round(each["papermill"]["duration"]) for name, each in about.items() if not each.get(REPEAT)}
    store.write_text(path, "notebook,seconds\n" + "".join(f"{name},{seconds[name]}\n" for name in sorted(seconds)))


def _replace(source: Path, target: Path, fresh: dict[str, Any], kept: dict[str, Any]) -> None:
    """Afterwards `target` has these two sets of results, and no file of any other that it had."""
    had, entries = read_manifest(target), kept | fresh
    if missing := [file for entry in fresh.values() for file in entry["files"] if not (source / file).exists()]:
        raise PaperkitError(f"{source} lacks {listing(missing)}. Run what writes them again.")
    for file in (file for entry in fresh.values() for file in entry["files"]):
        with store.replacing(target / file) as scratch:
            shutil.copy(source / file, scratch)
    write_manifest(target, entries)
    wanted = {file for entry in entries.values() for file in entry["files"]}
    for file in {file for entry in had.values() for file in entry["files"]} - wanted:
        (target / file).unlink(missing_ok=True)


def _copy(source: Path, study: Study) -> Path:
    return study.folder / "notebooks" / f"{source.stem}.ipynb"


def _finished(source: Path, study: Study, series: str) -> Any:
    """The source notebook, with the outputs of its executed copy."""
    path, notebook = _copy(source, study), jupytext.read(source)
    ours = [cell for cell in notebook.cells if cell.cell_type == "code"]
    ran = [cell for cell in jupytext.read(path).cells if cell.cell_type == "code"] if path.exists() else []
    ran = [cell for cell in ran if "injected-parameters" not in cell.metadata.get("tags", ())]
    if [cell.source for cell in ours] != [cell.source for cell in ran]:
        raise PaperkitError(f"{source.name} has not run to its end as it now stands. Run make {series} first.")
    for cell, executed in zip(ours, ran, strict=True):
        cell.outputs = executed.outputs
    return notebook


def _tidy(notebook: Any) -> Any:
    """No progress bars or other widgets, and ids and counts that repeat, so that a diff shows only what changed."""
    count = 0
    for place, cell in enumerate(notebook.cells):
        cell.id = f"cell-{place}"
        if cell.cell_type == "code":
            cell.execution_count = count = count + 1
            cell.outputs = [output for output in cell.outputs if not _is_transient(output)]
            for output in cell.outputs:
                if "execution_count" in output:
                    output.execution_count = count
    return notebook


def _is_transient(output: Any) -> bool:
    return output.get("name") == "stderr" or any("jupyter.widget" in kind for kind in output.get("data", ()))
