"""Model game players from event logs, after player2vec and Behavior Structformer."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from paperkit.errors import PaperkitError

if TYPE_CHECKING:
    from paperkit.events.log import EventLog
    from paperkit.events.reading import read_events
    from paperkit.players.labels.outcomes import churn_labels, future_labels, retention_labels
    from paperkit.players.model import PlayerModel, load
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

# Imported on first use, so that `--help` needs no library, and reading a log neither torch nor pandas.
_MODULES = {
    "EventLog": "events.log",
    "read_events": "events.reading",
    "Predictor": "players.predictor",
    **dict.fromkeys(("PlayerModel", "load"), "players.model"),
    **dict.fromkeys(("churn_labels", "future_labels", "retention_labels"), "players.labels.outcomes"),
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'paperkit' has no attribute {name!r}")
    return getattr(import_module(f"paperkit.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
