"""`load`: a saved folder to whichever it holds."""

import os

from paperkit.players import folders
from paperkit.players.learning import Learnt
from paperkit.players.model import PlayerModel
from paperkit.players.predictor import Predictor


def load(folder: str | os.PathLike[str]) -> PlayerModel | Predictor:
    """Open what `save` wrote. Nothing in it is run or unpickled."""
    found = folders.opened(folder)
    return Predictor(Learnt.read(found)) if (found / folders.PREDICTOR).exists() else PlayerModel._read(found)
