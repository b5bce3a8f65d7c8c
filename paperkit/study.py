"""What a notebook opens: a data set, a profile, and where its artifacts go."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
import polars as pl
from IPython.display import Markdown, display

from paperkit import store
from paperkit.errors import PaperkitError, Unsupported, listing
from paperkit.events.log import EventLog
from paperkit.events.reading import read_events
from paperkit.events.simulator import simulated_log, simulated_truth
from paperkit.papers.player2vec import Player2Vec
from paperkit.papers.profiles import Budget, get_profile
from paperkit.papers.structformer import BehaviorStructformer
from paperkit.readers.public import is_public
from paperkit.report.artifacts import Artifact
from paperkit.report.tables import PAPER, escape_markdown
from paperkit.report.theme import use_theme

SIMULATED = "simulated"
_FEWEST_PLAYERS = 3  # one each to fit, tune and validate


class Study:
    """`data` is `simulated` or anything that `read_events` takes as text, and `settings` are its arguments."""

    def __init__(
        self, data: str = SIMULATED, profile: str = "laptop", settings: dict[str, Any] | None = None, notebook: str = ""
    ) -> None:
        self.profile = get_profile(profile)
        self.root = store.study_root() or Path.cwd()
        self.notebook = notebook
        self._settings = settings or {}
        self._logs: dict[str, EventLog] = {}
        self._path = None if data == SIMULATED else _resolve(data, self.root)
        if self._path is None and self._settings:
            raise PaperkitError(
                f"There is no log to apply {listing(self._settings)} to. Add DATA=<path>, or drop that."
            )
        figures = Path(os.environ.get("PAPERKIT_FIGURES") or self.root / "figures")
        self.name = (
            re.sub(r"[^\w-]+", "_", self._path.name.partition(".")[0]).strip("_") or "log" if self._path else data
        )
        place = f"-{store.digest(str(self._path))[:6]}" if self._path and self._path.is_absolute() else ""
        self.folder = figures / f"{self.name}{place}-{profile}"
        use_theme()

    @property
    def is_simulated(self) -> bool:
        return self._path is None

    def log(self, paper: str) -> EventLog:
        """For `player2vec`, `structformer`, `tasks` or `players`. The simulator has a population for each."""
        recipe = self._recipe(paper)
        if paper not in self._logs:
            self._logs[paper] = (
                simulated_log(recipe.population) if self.is_simulated else self._sample(recipe.most_events)
            )
        return self._logs[paper]

    def truth(self, paper: str) -> pl.DataFrame | None:
        """The simulator's personas and traits. A real log has none."""
        return simulated_truth(self._recipe(paper).population) if self.is_simulated else None

    def size(self, paper: str) -> tuple[float, float]:
        """The number of events, and of fields an event. A population is not simulated for this, but scaled up."""
        population = self._recipe(paper).population
        trial = replace(population, players=min(population.players, 500))
        log, scale = (
            (simulated_log(trial), population.players / trial.players) if self.is_simulated else (self.log(paper), 1)
        )
        return scale * int(log.players["events"].sum()), log.report["fields_per_event"]["kept"]

    def source(self, paper: str, *others: str) -> str:
        """The data and the profile in words, for captions."""
        whose = {name: self._who(name) for name in (paper, *others)}
        who = whose[paper]
        if len(set(whose.values())) > 1:
            who = "; ".join(f"{players} for {name}" for name, players in whose.items())
        return f"Data: {self._path.name if self._path else SIMULATED}, {who}. Profile: {self.profile.name}."

    def beside_paper(self, table: pd.DataFrame, name: str) -> pd.DataFrame:
        """The table with the paper's printed values added, as columns of their own."""
        path = self.root / "data/published" / f"{name}.csv"
        printed = pd.read_csv(path, dtype_backend="numpy_nullable").set_index("model").add_prefix(PAPER)
        return table.join(printed, on="model")

    @contextmanager
    def artifact(self, name: str, *papers: str) -> Iterator[Artifact]:
        """Where a figure or table is saved. If the block raises `Unsupported`, the reason is saved in its place.

        It comes from the logs of `papers`, or else from that of the paper that its name starts with.
        """
        papers = papers or (name.partition("_")[0],)
        fingerprints = " ".join(dict.fromkeys(self.log(paper).fingerprint for paper in papers))
        provenance = {"notebook": self.notebook, "data_fingerprint": fingerprints}
        artifact = Artifact(self.folder, name, self.source(*papers), provenance)
        try:
            yield artifact
        except Unsupported as reason:
            plt.close("all")
            artifact.unsupported(str(reason))

    def say(self, *sentences: str) -> None:
        """Show prose that was computed from the run. A log's text in it stays text."""
        display(Markdown(escape_markdown(" ".join(sentences))))

    def _who(self, paper: str) -> str:
        players = self.log(paper).players.height
        if not self._path or players == self._whole.players.height:
            return f"{players:,} players"
        who = f"a random sample of {players:,} of its {self._whole.players.height:,} players, to fit the profile"
        outsized = self._whole.outsized(self._recipe(paper).most_events or 0)
        return f"{who} ({len(outsized)} with far more events than the rest left out)" if outsized else who

    def _recipe(self, paper: str) -> Player2Vec | BehaviorStructformer | Budget:
        recipes: dict[str, Player2Vec | BehaviorStructformer | Budget]
        recipes = {name: recipe for name, recipe in vars(self.profile).items() if name not in ("name", "sweeps")}
        if paper not in recipes:
            raise PaperkitError(f"There is no paper {paper!r}. Names start with one of {listing(recipes)}.")
        return recipes[paper]

    @cached_property
    def _whole(self) -> EventLog:
        assert self._path
        log = read_events(self._path, **self._settings)
        log.has_integer_ids = False  # the notebooks join results to the log's own tables, where ids are text
        if log.players.height < _FEWEST_PLAYERS:
            raise PaperkitError(
                f"{self._path.name} has {log.players.height} players in column {log.report['columns']['player']!r}, "
                f"and a split by player needs {_FEWEST_PLAYERS}. Name another column with PLAYER=, or use a larger log."
            )
        return log

    def _sample(self, most_events: int | None) -> EventLog:
        sample = self._whole.sample(events=most_events)
        return sample if sample.players.height >= _FEWEST_PLAYERS else self._whole.sample(players=_FEWEST_PLAYERS)


def _resolve(data: str, root: Path) -> Path:
    """JupyterLab runs in `notebooks/`, so a relative path that is not found there is taken from the study's top."""
    path = Path(data).expanduser()
    if is_public(data) and is_public(data, root):
        return path  # a name, and the only path that stays relative
    return (path if path.exists() else root / path).resolve()
