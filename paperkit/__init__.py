"""Model game players from event logs, after player2vec and Behavior Structformer."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from paperkit.errors import PaperkitError
from paperkit.events.log import EventLog
from paperkit.events.reading import read_events

if TYPE_CHECKING:
    from paperkit.players.loading import load
    from paperkit.players.model import PlayerModel
    from paperkit.players.outcomes import churn_labels, future_labels, retention_labels
    from paperkit.players.predictor import Predictor

__all__ = [
    "EventLog",
    "PaperkitError",
    "PlayerModel",
    "Predictor",
    "churn_labels",
    "future_labels",
    "load",
    "read_events",
    "retention_labels",
]

# Imported on first use, so that reading a log needs neither torch nor pandas.
_MODULES = {"PlayerModel": "model", "Predictor": "predictor", "load": "loading"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'paperkit' has no attribute {name!r}")
    return getattr(import_module(f"paperkit.players.{_MODULES.get(name, 'outcomes')}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
