"""A simulation to files, a chunk of players at a time, and from there to an EventLog like any other log."""

import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import polars as pl

from paperkit import store
from paperkit.code_keys import READING, Code
from paperkit.errors import PaperkitError
from paperkit.events.log import EventLog
from paperkit.events.reading import read_events
from paperkit.events.simulator.play import play
from paperkit.events.simulator.population import draw_players
from paperkit.events.simulator.settings import Simulation
from paperkit.events.simulator.tracking import track

_CHUNK_ACTIVITIES = 200_000


def simulate(settings: Simulation, folder: str | Path) -> Path:
    """Write the raw log to `events/`, the truth to `truth/`, and the log's description, whose path is returned."""
    folder = Path(folder)
    if folder.exists() and any(folder.iterdir()):
        raise PaperkitError(f"{folder} is not empty. Simulate into a new folder.")
    for part in ("events", "truth/players", "truth/times"):
        (folder / part).mkdir(parents=True)
    size = max(1, int(_CHUNK_ACTIVITIES / settings.sessions / settings.activities))
    for chunk, first in enumerate(range(0, settings.players, size)):
        # A stream for each step, so that turning one dial leaves the earlier steps' draws alone.
        people, playing, tracking = np.random.default_rng([settings.seed, chunk]).spawn(3)
        players = draw_players(settings, first, min(size, settings.players - first), people)
        rows = track(play(players, settings, playing), players, settings, tracking)
        name = f"part-{chunk:05}.parquet"
        rows.drop("true_time").write_parquet(folder / "events" / name)
        rows.select("true_time").write_parquet(folder / "truth/times" / name)
        players.write_parquet(folder / "truth/players" / name)
    return Path(shutil.copy(Path(__file__).with_name("game.toml"), folder))


def simulated_description(settings: Simulation) -> Path:
    return _stored(settings) / "game.toml"


def simulated_log(settings: Simulation) -> EventLog:
    log = read_events(simulated_description(settings))
    log.has_integer_ids = False  # as in `simulated_truth`
    return log


def simulated_truth(settings: Simulation) -> pl.DataFrame:
    """Each player's persona, traits and engagement: for judging results, never for training."""
    parts = sorted((_stored(settings) / "truth/players").iterdir())
    truth = pl.concat(pl.read_parquet(part, glob=False) for part in parts)
    return truth.rename({"player_id": "player"}).cast({"player": pl.String})


def _stored(settings: Simulation) -> Path:
    key = store.digest(asdict(settings), Code((__name__,), without=READING).key())
    return store.entry(f"cache/simulations/{key}", lambda folder: simulate(settings, folder))
