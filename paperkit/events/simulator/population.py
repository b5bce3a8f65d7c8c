"""Who plays: personas, individual traits, engagement, and the number of sessions that follows from it."""

import numpy as np
import polars as pl
from scipy.special import ndtr

from paperkit.events.simulator.settings import Simulation

TRAITS = ("skill", "spending", "sociability", "collecting", "questing", "stamina", "frequency")
NO_GAMEPLAY = "no gameplay"

# The segments that player2vec §4.2 describes in words. 1 is "high" there, -1 "low", and 0 not mentioned.
_PERSONAS = {
    "competitive devoted": (1.5, 1, 0, 1, 0, 1, -1),
    "casual devoted": (0, -1, 0, 1, 1.5, 1, -1),
    "persistent devoted": (0, -1, 0, 0.5, 0, 1, 1),
    "lean-in casual economy aware": (1, 1, 0, 1, 0, 0.5, -1),
    "lean-in casual": (1, 0, 0, 0, 0, 0.5, -1),
    "persistent casual": (-1, -1, -1, -1, 0, -1, 1),
    "persistent collector": (0, 0, 0, 1.5, 0, -1, 1),
    NO_GAMEPLAY: (0, -1, -1, 0, -1, -3, -1),
}
_NO_GAMEPLAY_SHARE = 0.03
_INDIVIDUAL_SD = 0.5  # half the usual step between personas, so that neighbours overlap


def draw_players(settings: Simulation, first: int, count: int, rng: np.random.Generator) -> pl.DataFrame:
    """The truth about `count` players. None of it is written to the log."""
    idle = _NO_GAMEPLAY_SHARE * min(settings.personas, 1)
    shares = np.array([*[(1 - idle) / 7] * 7, idle])
    persona = rng.choice(len(_PERSONAS), count, p=shares)
    centres = np.array(list(_PERSONAS.values()))
    centres -= shares @ centres
    traits = dict(zip(TRAITS, centres[persona].T * settings.personas, strict=True))

    # A persona shows in counts and values, so its tie to engagement has to vanish with either signal.
    tie = 0.5 * min(settings.personas * settings.count_signal * settings.value_signal, 1)
    del traits["frequency"]
    frequency = centres[persona, -1] / np.sqrt(shares @ centres[:, -1] ** 2)
    engagement = tie * frequency + np.sqrt(1 - tie**2) * rng.normal(size=count)

    # Engagement explains 81% of the variance of a normal draw, whose quantile is then read off a geometric law.
    quantile = ndtr(0.9 * engagement + np.sqrt(1 - 0.9**2) * rng.normal(size=count))
    stop = min(1 / settings.sessions, 1 - 1e-12)
    sessions = np.ceil(np.log1p(-quantile) / np.log1p(-stop)).clip(1, 12 * settings.days)
    return pl.DataFrame(
        {
            "player_id": 100_000 + first + np.arange(count),
            "persona": np.array(list(_PERSONAS))[persona],
            **{name: centre + _INDIVIDUAL_SD * rng.normal(size=count) for name, centre in traits.items()},
            "engagement": engagement,
            "sessions": sessions.astype(np.int64),
        }
    )
