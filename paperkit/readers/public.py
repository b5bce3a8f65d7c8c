"""Public logs by name: where they are, whom to credit, and what each needs before it reads like any other."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import polars as pl

from paperkit import store
from paperkit.errors import PaperkitError
from paperkit.readers.cells import as_id
from paperkit.readers.containers.tables import Table


@dataclass(frozen=True)
class Download:
    name: str
    url: str
    checksum: str | None = None  # as pooch spells it, such as "md5:..."


@dataclass(frozen=True)
class PublicLog:
    name: str
    credit: str
    downloads: list[Download]
    settings: dict[str, Any] = field(default_factory=dict)
    adapt: Callable[[Table], Table] = lambda table: table

    def fetch(self) -> dict[str, Path]:
        """The files in `raw/<name>/` of the store, downloaded if they are not there yet."""
        print(self.credit, file=sys.stderr)
        folder = store.home() / "raw" / self.name
        for download in self.downloads:
            if (folder / download.name).is_file():
                _verify(download, folder / download.name)
            else:
                self._download(download, folder)
        return {download.name: folder / download.name for download in self.downloads}

    def _download(self, download: Download, folder: Path) -> None:
        import pooch  # with requests, slow to import
        import requests

        headers = {"User-Agent": f"paperkit/{version('player-paperkit')}"}  # Zenodo refuses that of requests
        downloader = pooch.HTTPDownloader(progressbar=True, chunk_size=2**16, timeout=30, headers=headers)
        try:
            pooch.retrieve(download.url, download.checksum, download.name, folder, downloader=downloader)
        except (requests.RequestException, ValueError) as error:
            cause = "its checksum is not the known one" if type(error) is ValueError else type(error).__name__
            absent = [other for other in self.downloads if not (folder / other.name).is_file()]
            steps = "; ".join(f"{other.url} as {folder / other.name}" for other in absent)
            raise PaperkitError(f"Could not download {self.name} ({cause}). Save {steps}. Then run again.") from None


def is_public(source: str, folder: Path = Path()) -> bool:
    """A file or a folder of that name comes first."""
    return source in PUBLIC_LOGS and not (folder / source).exists()


def _verify(download: Download, path: Path) -> None:
    """pooch would replace a file that differs, and it may be the user's only copy."""
    import pooch

    algorithm, _, known = (download.checksum or "").partition(":")
    if known and pooch.file_hash(str(path), algorithm) != known:
        raise PaperkitError(
            f"{path} does not have the known checksum. Remove it to download it again, or give its path to read it."
        )


def _by_installation(table: Table) -> Table:
    """RedMetrics makes a new `playerId` at each launch. The game's own id stands on some of a launch's events."""
    own, launch = "customData.localplayerguid", "playerId"
    if not {own, launch} <= set(table.columns):
        return table
    known = as_id(pl.col(own), pl.String()).drop_nulls().first().over(launch)
    rows = table.rows.with_columns(pl.coalesce(known, launch).alias(launch))
    return replace(table, rows=rows.drop(own))


def _rekeyed(table: Table) -> Table:
    """`device` is a phone's IMEI. There are too few of those for a hash to hide one, so players are numbered."""
    if "device" not in table.columns:
        return table
    device = as_id(pl.col("device"), pl.String())
    devices = table.rows.select(device).drop_nulls().unique(maintain_order=True).collect().to_series()
    number = device.replace_strict(devices, range(1, len(devices) + 1), default=None, return_dtype=pl.Int64)
    return replace(table, rows=table.rows.with_columns(number.alias("device")))


_HEROCOLI = "https://raw.githubusercontent.com/CyberCRI/dataanalysis-herocoli-redmetrics/"
_HEROCOLI += "abd2e73f3ec6a5088be3302074d5b4b2a1d65362/data"
_HEROCOLI_VERSIONS = {
    "1.31": "b4ab783816e3452049cfc7e01d23c7d67987539307ed749be2149663d6da5acb",
    "1.32": "9f04895dfbbadb14f73a0937349e5e5ab44cd1dd8c0912a442d4e52d489dbfef",
    "1.33": "9fe7db8b32d12a1e3c628dd04ececd5f6ecc32d07bb2ebf4f1895c63caafed11",
    "1.51": "6340eec9450d75e316b7123824adc1193a4e0f93d3b6b2f6e02a8803b7f9d017",
    "1.52": "b89c0fcb56aa6c3b1563d40a1e3020a4eb60e70b04398f1864af608dbdbfc5d9",
}
_POWERWASH_SKIPPED = ("subtask_completed", "game_saved", "update_current_state", "demographics")

PUBLIC_LOGS = {
    log.name: log
    for log in (
        PublicLog(
            "herocoli",
            "Hero.Coli: data by CRI Paris, CC0.",
            [
                Download(f"{v}.csv", f"{_HEROCOLI}/{v}.csv", f"sha256:{known}")
                for v, known in _HEROCOLI_VERSIONS.items()
            ],
            adapt=_by_installation,
        ),
        PublicLog(
            "dodge-the-mud",
            "Dodge the Mud: data by Kim, Choi, Lee and Rhee, PLOS ONE 12(7) e0180735, 2017; reported as CC BY 4.0.",
            [
                Download(
                    "rawdata_game1.csv",
                    "https://zenodo.org/records/166035/files/rawdata_game1.csv",
                    "md5:30f76ffcf17ec1df0822d64ed6410162",
                )
            ],
            adapt=_rekeyed,
        ),
        PublicLog(
            "powerwash",
            "PowerWash Simulator: data by Vuorre et al., Scientific Data 10:622, 2023; CC0.",
            [Download("powerwash.zip", "https://osf.io/download/j48qf/")],
            # Three routine events are 94% of the rows, and the table of players would give the label away.
            settings={"skip_files": [f"{name}.csv" for name in _POWERWASH_SKIPPED]},
        ),
    )
}
