"""A page to pass on, with its images inside it: a report with prose, and what the index shares with that."""

import base64
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2

from paperkit import store
from paperkit.report.manifest import read_manifest
from paperkit.report.tables import Column, columns_of, legend

_PLACES = ("top", "body", "appendix")
_WIDTHS = (22, 30, 38, 43, 48, 54, 62, 999)  # rem: the steps at which a table can turn into blocks
_TEMPLATES = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")), autoescape=True)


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
        shown = [as_shown(self.folder, name, manifest[name]) for name in artifacts]
        section = {"title": title, "finding": finding, "text": [part for part in text if part], "artifacts": shown}
        self.sections = list(({old["title"]: old for old in self.sections} | {title: section | placed}).values())

    def write(self, path: Path, files: dict[str, str]) -> None:
        """`files` describes what lies beside the page. One that is not there is not listed."""
        files = {name: about for name, about in files.items() if (path.parent / name).exists()}
        sections = sorted(self.sections, key=lambda section: section["place"])
        write_page(path, "report.html", page=self, sections=sections, files=files)


def as_shown(folder: Path, name: str, entry: dict[str, Any]) -> dict[str, Any]:
    """A manifest's entry, with its image or its columns. A figure whose file the user has moved away has no image."""
    picture, columns = folder / f"{name}.png", columns_of(entry["cells"]) if "cells" in entry else []
    image = base64.b64encode(picture.read_bytes()).decode() if entry["kind"] == "figure" and picture.exists() else ""
    caption, mark, source = entry["caption"].partition(" Data: ")
    texts = {"caption": caption + legend(columns), "source": (mark + source).strip()}
    return entry | texts | {"name": name, "image": image, "columns": columns}


def write_page(path: Path, template: str, **values: Any) -> None:
    store.write_text(path, _TEMPLATES.get_template(template).render(**values) + "\n")


def _layout(columns: list[Column]) -> tuple[list[str], int]:
    """Each column's classes, and the width that the table needs with its text wrapped. A character is half a rem."""
    classes, needed = [], 0.0
    for column in columns:
        longest = max(map(len, column.cells), default=0)
        word = max(map(len, re.split(r"[ -](?![↑↓])", column.heading)))
        if column.is_numeric and column is not columns[0]:
            kind = "number"
            width = max((max(len(value) / 2, 0.4 * len(spread)) for value, spread, _ in column.parts), default=0)
        else:
            kind, width = ("prose", 9) if longest > 50 else ("text", 6) if longest > 14 else ("", longest / 2)
        is_numbered = column.is_numeric and column is columns[0]
        whose = column.title.removeprefix(column.measure).strip(" ()")
        classes.append(" ".join(filter(None, (kind, whose, "long" * (word > 14), "numbered" * is_numbered))))
        needed += max(width, 6 if word > 14 else 0.53 * word) + 0.6
    return classes, next((width for width in _WIDTHS if width >= needed), _WIDTHS[-1])


_TEMPLATES.globals.update(layout=_layout, WIDTHS=_WIDTHS)
