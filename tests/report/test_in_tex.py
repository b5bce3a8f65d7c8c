"""Every table through pdfLaTeX, in a two-column page with booktabs alone."""

import re
import shutil
import subprocess

import pytest

pytestmark = pytest.mark.slow
# TeX lists each glyph that it ships with its font, as in \\OT1/cmr/m/n/7 a.
START = r"\documentclass[twocolumn,a4paper]{article}\usepackage{booktabs}\showoutput\begin{document}"


def faults(tables, folder):
    assert shutil.which("pdflatex"), "install TeX Live with booktabs, such as Debian's texlive-latex-recommended"
    (folder / "paper.tex").write_text(
        "\n".join([START, *(table + r"\clearpage" for table in tables), r"\end{document}"]), "utf-8"
    )
    subprocess.run(["pdflatex", "-interaction=batchmode", "-draftmode", "paper"], cwd=folder, capture_output=True)
    log = (folder / "paper.log").read_text("latin-1")
    sizes = {float(size) for size in re.findall(r"^\.+\\O?T1/\w+/\w+/\w+/([\d.]+) [A-Za-z]", log, re.MULTILINE)}
    small = [f"{size:g} pt" for size in sizes if size < 7] if sizes else ["no text"]
    return re.findall(r"^!.*|^Overfull.*|Float too large.*|^Missing character.*", log, re.MULTILINE) + small


@pytest.mark.parametrize("study", ["published", "again", "odd"])
def test_every_table_compiles_and_fits(studies, study, tmp_path):
    tables = [path.read_text("utf-8") for path in sorted(studies[study].rglob("*.tex"))]
    assert len(tables) >= 4 and faults(tables, tmp_path) == []


@pytest.mark.parametrize(
    ("body", "fault"), [("a − b", "Unicode"), (r"\mbox{" + "wide " * 20 + "}", "Overfull"), (r"\tiny a", "5 pt")]
)
def test_the_check_sees_each_fault(body, fault, tmp_path):
    assert fault in " ".join(faults([body], tmp_path))
