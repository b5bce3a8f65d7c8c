"""Model game players from event logs, after player2vec and Behavior Structformer."""

from paperkit.errors import PaperkitError
from paperkit.events.log import EventLog
from paperkit.events.reading import read_events

__all__ = ["EventLog", "PaperkitError", "read_events"]
