"""Model game players from event logs, after player2vec and Behavior Structformer."""

import lazy_loader

# The names in __init__.pyi are imported on first use, so that `--help` needs no library, and reading a log no torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
