"""What a notebook opens: a data set, a profile, and where its artifacts go."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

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
from paperkit.papers.profiles import PROFILES, Budget, Profile, get_profile
from paperkit.papers.settings import changes_of, in_words, load_profile, renamed, with_settings
from paperkit.papers.structformer import TASKS, BehaviorStructformer
from paperkit.readers.public import is_public
from paperkit.report.artifacts import Artifact
from paperkit.report.comparison import side_by_side
from paperkit.report.manifest import PUBLISHED_SUFFIX
from paperkit.report.tables import PAPER, escape_markdown
from paperkit.report.theme import use_theme
from paperkit.training.runs import Run
from paperkit.training.spec import RunSpec

Recipe = Player2Vec | BehaviorStructformer
SIMULATED = "simulated"
PUBLISHED = "figures/published"  # only `make publish` writes there
_FEWEST_PLAYERS = 3  # one each to fit, tune and validate
_OF_ALL_RUNS = ("table2", "table3", "regression")  # the tables that show every model and seed of a recipe


class Study:
    """`data` is `simulated` or anything that `read_events` takes as text, and `settings` are its arguments.

    `profile` is a built-in one's name, the path of a `.toml` file, or a `Profile`.
    """

    def __init__(
        self,
        data: str = SIMULATED,
        profile: str | Path | Profile = "laptop",
        settings: dict[str, Any] | None = None,
        notebook: str = "",
    ) -> None:
        self.root = store.study_root() or Path.cwd()
        self.notebook = notebook
        self.profile = self._opened = _open_profile(profile, self.root)
        if (built_in := PROFILES.get(self.profile.name.lower())) is not None:  # some disks ignore case
            self._opened, self.profile = built_in, renamed(self.profile, built_in)
        self._settings = settings or {}
        self._logs: dict[str, EventLog] = {}
        self._path = None if data == SIMULATED else _resolve(data, self.root)
        if self._path is None and self._settings:
            raise PaperkitError(
                f"There is no log to apply {listing(self._settings)} to. Add DATA=<path>, or drop that. "
                "To change a model or its training, use a .toml profile or Study(...).with_settings({...})."
            )
        self._figures = Path(os.environ.get("PAPERKIT_FIGURES") or self.root / "figures")
        self.name = _as_name(self._path.name.partition(".")[0]) or "log" if self._path else data
        use_theme()

    @property
    def folder(self) -> Path:
        """Logs of one name in two places, or read in two ways, have a folder each."""
        reading = [_spelt(self._settings)] * bool(self._settings)
        is_named = not reading and not (self._path and self._path.is_absolute())
        place = "" if is_named else f"-{store.digest(str(self._path), *reading)[:6]}"
        return self._figures / f"{self.name}{place}-{_as_name(self.profile.name)}"

    @property
    def is_simulated(self) -> bool:
        return self._path is None

    def with_settings(self, settings: dict[str, Any]) -> Self:
        """The same data under a changed profile, with a folder of its own. Keys are paths, as in a `.toml` profile."""
        return self._under(with_settings(self.profile, settings), logs={})

    def using(self, *recipes: Recipe) -> Self:
        """The study that results of these recipes belong to: another one, if a cell has changed them."""
        by_paper: dict[str, Any] = {_paper(recipe): recipe for recipe in recipes}
        for paper, recipe in by_paper.items():
            own = self._recipe(paper)
            if (recipe.population, recipe.most_events) != (own.population, own.most_events):
                raise PaperkitError(
                    "A recipe's population and most_events choose the study's log, so change them where the study is "
                    f'opened, as in Study(...).with_settings({{"{paper}.population.players": 500}}).'
                )
        return self._under(replace(self.profile, **by_paper), self._logs)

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

    def source(self, paper: str, *others: str) -> str:
        """The data and the profile in words, for captions."""
        whose = {name: self._who(name) for name in (paper, *others)}
        who = whose[paper]
        if len(set(whose.values())) > 1:
            who = "; ".join(f"{players} for {name}" for name, players in whose.items())
        source = f"Data: {self._path.name if self._path else SIMULATED}, {who}. Profile: {in_words(self.profile)}."
        return source + " Smoke checks the code, and gives no results." * (self.profile.base == "smoke")

    def beside_paper(self, table: pd.DataFrame, name: str) -> pd.DataFrame:
        """The table with the paper's printed values added, as columns of their own."""
        printed = pd.read_csv(
            self._shipped("data/published") / f"{name}.csv", dtype_backend="numpy_nullable"
        ).set_index("model")
        return table.join(printed.add_prefix(PAPER), on="model")

    def side_by_side(self, name: str, *others: "Study | str") -> pd.DataFrame:
        """The table `name` of this study and of others: studies, their folders' names, or profiles on this data."""
        return side_by_side(name, [self.folder, *map(self._folder_of, others)])

    @contextmanager
    def artifact(self, name: str, *papers: str | Recipe) -> Iterator[Artifact]:
        """Where a figure or table is saved. If the block raises `Unsupported`, the reason is saved in its place.

        It comes from the logs of `papers`, or else from that of the paper that its name starts with. A recipe stands
        for its paper. If it is not the profile's, or the runs are not its own, the result goes to another folder.
        """
        study = self.using(*(paper for paper in papers if not isinstance(paper, str)))
        names = [paper if isinstance(paper, str) else _paper(paper) for paper in papers] or [name.partition("_")[0]]
        fingerprints = " ".join(dict.fromkeys(self.log(paper).fingerprint for paper in names))
        data = self._path.name if self._path else SIMULATED
        provenance = {"notebook": self.notebook, "data": data, "data_fingerprint": fingerprints}
        changes = {"changes": found} if (found := changes_of(study.profile)) else {}
        artifact = Artifact(study.folder, name, study.source(*names), provenance | changes)
        artifact = replace(artifact, for_runs=partial(study._elsewhere, artifact), published=self._published)
        try:
            yield artifact
        except Unsupported as reason:
            plt.close("all")
            artifact.unsupported(str(reason))

    def say(self, *sentences: str) -> None:
        """Show prose that was computed from the run. A log's text in it stays text."""
        display(Markdown(escape_markdown(" ".join(sentences))))

    def _shipped(self, folder: str) -> Path:
        return (self.root if (self.root / folder).is_dir() else store.shipped()) / folder

    @property
    def _published(self) -> Path | None:
        """Only the simulated game is the same for everyone."""
        return self._shipped(f"{PUBLISHED}/{SIMULATED}{PUBLISHED_SUFFIX}") if self.is_simulated else None

    def _under(self, profile: Profile, logs: dict[str, EventLog]) -> Self:
        study = copy(self)
        study.profile, study._logs = renamed(profile, self._opened), logs
        return study

    def _folder_of(self, other: "Study | str") -> Path:
        if not isinstance(other, str):
            return other.folder
        is_folder = (self._figures / other).is_dir()
        return self._figures / other if is_folder else Study(str(self._path or SIMULATED), other, self._settings).folder

    def _elsewhere(self, artifact: Artifact, runs: list[Run]) -> Artifact | None:
        """A paper's own result, from specs that a cell has edited, must not pass for the profile's."""
        paper, _, part = artifact.name.partition("_")
        if not runs or paper not in ("player2vec", "structformer"):
            return None
        specs = [run.spec for run in runs]
        for own in self._tables(paper):
            if all(spec in own for spec in specs) and (len(specs) == len(own) or part not in _OF_ALL_RUNS):
                return None
        # By their settings, so that a rerun of the same edit finds the same folder.
        mark = store.digest(
            sorted({repr((spec.model, spec.objective, spec.optimisation, spec.seed)) for spec in specs})
        )
        folder = artifact.folder.with_name(f"{artifact.folder.name}-{mark[:6]}")
        source = f"{artifact.source} The notebook has changed its runs, so this is saved in {folder.name}."
        return replace(artifact, folder=folder, source=source)

    def _tables(self, paper: str) -> Iterator[list[RunSpec]]:
        """The specs of each of the paper's tables."""
        if paper == "player2vec":
            yield self.profile.player2vec.specs(self.profile.player2vec.prepare(self.log(paper)))
            return
        sessions = self.profile.structformer.prepare(self.log(paper))
        for task in TASKS:
            with suppress(Unsupported):
                yield self.profile.structformer.specs(sessions, task)

    def _who(self, paper: str) -> str:
        players = self.log(paper).players.height
        if not self._path or players == self._whole.players.height:
            return f"{players:,} players"
        who = f"a random sample of {players:,} of its {self._whole.players.height:,} players, to fit the profile"
        outsized = self._whole.outsized(self._recipe(paper).most_events or 0)
        return f"{who} ({len(outsized)} with far more events than the rest left out)" if outsized else who

    def _recipe(self, paper: str) -> Recipe | Budget:
        recipes = {name: recipe for name, recipe in vars(self.profile).items() if isinstance(recipe, Recipe | Budget)}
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


def _paper(recipe: Recipe) -> str:
    return "player2vec" if isinstance(recipe, Player2Vec) else "structformer"


def _spelt(setting: Any) -> Any:
    """As JSON can hold it. Attributes can be a frame, and a dictionary's keys numbers."""
    if isinstance(setting, dict):
        return {str(key): _spelt(value) for key, value in setting.items()}
    return str(setting)


def _as_name(text: str) -> str:
    return re.sub(r"[^\w-]+", "_", text).strip("_")


def _open_profile(profile: str | Path | Profile, root: Path) -> Profile:
    if isinstance(profile, Profile):
        return profile
    is_file = str(profile).lower().endswith(".toml")
    return load_profile(_resolve(str(profile), root)) if is_file else get_profile(str(profile))


def _resolve(data: str, root: Path) -> Path:
    """JupyterLab runs in `notebooks/`, so a relative path that is not found there is taken from the study's top."""
    path = Path(data).expanduser()
    if is_public(data) and is_public(data, root):
        return path  # a name, and the only path that stays relative
    return (path if path.exists() else root / path).resolve()
