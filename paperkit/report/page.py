"""Pages to pass on, each one file with its images inside it: a study's `index.html`, and a report with prose."""

import base64
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2

from paperkit import store
from paperkit.report.manifest import read_manifest, title_of, title_parts

_PLACES = ("top", "body", "appendix")
_TEMPLATES = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)


def write_index(folder: Path) -> None:
    groups: dict[str, list[dict[str, Any]]] = {}
    for name, entry in read_manifest(folder).items():
        group, part = title_parts(name)
        about = {"name": name, "title": title_of(name), "part": part or "verdicts", "image": _image(folder, name)}
        groups.setdefault(group, []).append(entry | about)
    _write(folder / "index.html", "index.html", study=folder.name, groups=groups)


@dataclass
class Page:
    folder: Path  # the study's
    title: str
    source: str
    sections: list[dict[str, Any]] = field(default_factory=list)

    def section(
        self, title: str, finding: str | None, text: list[str], artifacts: list[str], place: str = "top"
    ) -> None:
        """Sections come in the order of their `place`: "top", whose findings also open the page, "body" and "appendix".

        One of the same title is replaced, so that a cell can be rerun.
        """
        manifest, placed = read_manifest(self.folder), {"place": _PLACES.index(place)}
        shown = [self._shown(name, manifest[name]) for name in artifacts]
        section = {"title": title, "finding": finding, "text": [part for part in text if part], "artifacts": shown}
        self.sections = list(({old["title"]: old for old in self.sections} | {title: section | placed}).values())

    def write(self, path: Path, files: dict[str, str]) -> None:
        """`files` describes what lies beside the page. One that is not there is not listed."""
        files = {name: about for name, about in files.items() if (path.parent / name).exists()}
        sections = sorted(self.sections, key=lambda section: section["place"])
        _write(path, "page.html", page=self, sections=sections, files=files)

    def _shown(self, name: str, entry: dict[str, Any]) -> dict[str, Any]:
        return entry | {"image": _image(self.folder, name), "caption": entry["caption"].removesuffix(self.source)}


def _image(folder: Path, name: str) -> str:
    """Empty for a table, and for a figure whose file the user has moved away."""
    try:
        return base64.b64encode((folder / f"{name}.png").read_bytes()).decode()
    except FileNotFoundError:
        return ""


def _write(path: Path, template: str, **values: Any) -> None:
    store.write_text(path, _TEMPLATES.get_template(template).render(**values) + "\n")
