"""`make publish`: copy finished default runs into the committed notebooks and the docs' tables."""

import re
from pathlib import Path
from typing import Any

import jupytext
import pandas as pd

from paperkit import store
from paperkit.commands.pairs import reconcile
from paperkit.commands.reproduce import REPORT, SERIES, find_notebooks
from paperkit.errors import PaperkitError
from paperkit.report.findings import claims_by_log, record_findings
from paperkit.report.manifest import read_manifest, title_of
from paperkit.report.tables import as_markdown, escape_markdown
from paperkit.study import Study

# For each kind of block: its tables, with the columns to show after the first.
_BLOCKS: dict[str, dict[str, tuple[str, ...]]] = {
    "results": {
        "player2vec_table2": ("size", "accuracy", "value_accuracy", "cross_entropy", "paper_accuracy"),
        "structformer_table2": ("size", "accuracy", "f1", "val_loss", "collapsed_seeds", "paper_accuracy"),
    },
    "segments": {"player2vec_controls": ("same_clusters_in_PCA_space", "map_ARI", "persona_probe", "later_play_r2")},
    "convergence": {"convergence_gains": ("budget", "loss", "loss_after_four_times", "gain", "late_gain")},
    "pretraining": {"pretraining_objectives": ("auroc", "gain"), "pretraining_pooling": ("auroc", "gain")},
    "collapse": {"pretraining_collapse": ("rate", "seeds_at_chance", "auroc")},
    "order": {"order_cures": ("noise", "repair", "shuffled_training")},
    "drift": {"explanations_drift": ("embedding_distance", "its_limit", "drifted")},
    "tasks": {"tasks_churn": ("auroc", "gain"), "tasks_reidentification": ("top_1", "gain")},
}
_PAGES = ("README.md", "docs/findings.md", "docs/future-work.md", "docs/tasks.md", "docs/real-logs.md")
_FINDINGS = "docs/findings.csv"
_HEADLINE = (
    "One session predicts engagement",
    "Structformer beats the MLP",
    "Structformer beats trees that are given the fields",
    "A larger player2vec fits better",
    "The clusters lie apart in the embedding itself",
)


def publish(data: str) -> None:
    """Of the notebooks that have run. A page gets tables between `<!-- KIND: NAME -->` and `<!-- end -->`."""
    study = Study(data)
    sources = {path: series for series in SERIES for path in find_notebooks(study.root, series=series)}
    ran = [path for path in sources if any(_copy(path, study).parent.glob(f"{path.stem}.*"))] or list(sources)[:1]
    for path in ran:
        reconcile(path)  # its .ipynb is about to be replaced
    executed = {path: _finished(path, study, sources[path]) for path in ran}
    manifest, stems = read_manifest(study.folder), {path.stem for path in ran}
    fresh = {name for name, entry in manifest.items() if entry["notebook"] in stems}
    pages = {path: path.read_text("utf-8") for page in _PAGES if (path := study.root / page).exists()}
    if not study.is_simulated and not any(f": {study.name} -->" in text for text in pages.values()):
        marks = f"<!-- results: {study.name} --> and <!-- end -->"
        raise PaperkitError(f"No page asks for {study.name}. Add {marks} to {_PAGES[-1]}.")
    blocks = {
        f"{kind}: {study.name}": _headlines(study.folder, kind) for kind in _BLOCKS if fresh >= _BLOCKS[kind].keys()
    }
    if "claims_values" in fresh:
        source = "Data: " + manifest["claims_values"]["caption"].partition(" Data: ")[2]
        findings = record_findings(study.root / _FINDINGS, study.name, study.folder, source)
        blocks |= {"claims": claims_by_log(findings), "headline claims": claims_by_log(findings, _HEADLINE)}
    block = re.compile(r"(<!-- ([^\n]*) -->\n)((?:(?!<!--).)*)(<!-- end -->)", re.DOTALL)
    for path, text in pages.items():
        store.write_text(path, block.sub(lambda found: found[1] + blocks.get(found[2], found[3]) + found[4], text))
    if study.is_simulated:  # a real log's outputs show its rows, so they stay out of the repository
        for path, notebook in executed.items():
            jupytext.write(_tidy(notebook), path.with_suffix(".ipynb"), fmt="ipynb")
            reconcile(path)
        if (report := study.folder / REPORT).exists():  # the tables by player stay out too
            note = "<p>This example comes without the files that <code>make players</code> writes beside it.</p>"
            store.write_text(report, re.sub(r'(?s)<ul id="files">.*?</ul>', note, report.read_text("utf-8")))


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


def _headlines(folder: Path, kind: str) -> str:
    manifest, parts = read_manifest(folder), []
    for name, wanted in _BLOCKS[kind].items():
        if manifest[name]["kind"] != "table":
            parts.append(escape_markdown(manifest[name]["caption"]) + "\n")
            continue
        table = pd.read_csv(folder / f"{name}.csv", dtype_backend="numpy_nullable")
        spelt = (metric + ending for metric in wanted for ending in ("", "_sd", "_low", "_high"))
        columns = [table.columns[0], *(column for column in spelt if column in table)]
        parts.append(
            f"**{title_of(name)}.** {escape_markdown(manifest[name]['caption'])}\n\n{as_markdown(table[columns])}"
        )
    return "\n".join(parts)
