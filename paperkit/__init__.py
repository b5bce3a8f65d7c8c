"""Model game players from event logs, after player2vec and Behavior Structformer."""

import sys

import lazy_loader

from paperkit.code_keys import NotingLoader

sys.meta_path.insert(0, NotingLoader)  # a stored result is keyed by the code as it was imported

# The names in __init__.pyi are imported on first use, so that `--help` needs no library, and reading a log no torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
