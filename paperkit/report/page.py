"""One page to pass on: prose and a study's artifacts, with the images inside it."""

import base64
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from paperkit import store
from paperkit.report.artifacts import read_manifest, render


@dataclass
class Page:
    folder: Path  # the study's
    title: str
    source: str
    sections: list[dict[str, Any]] = field(default_factory=list)

    def section(self, title: str, finding: str | None, text: list[str], artifacts: list[str]) -> None:
        """The `finding` also goes to the top. A section of the same title is replaced, so that a cell can be rerun."""
        manifest = read_manifest(self.folder)
        shown = [manifest[name] | self._image(name, manifest[name]) for name in artifacts]
        section = {"title": title, "finding": finding, "text": [part for part in text if part], "artifacts": shown}
        self.sections = list(({old["title"]: old for old in self.sections} | {title: section}).values())

    def write(self, path: Path, files: dict[str, str]) -> None:
        """`files` describes what lies beside the page."""
        store.write_text(path, render("page.html", page=self, files=files))

    def _image(self, name: str, entry: dict[str, Any]) -> dict[str, str]:
        picture = (self.folder / f"{name}.png").read_bytes() if entry["kind"] == "figure" else b""
        return {"image": base64.b64encode(picture).decode(), "caption": entry["caption"].removesuffix(self.source)}
