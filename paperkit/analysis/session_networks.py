"""A finished Structformer or MLP run, as a network that can be asked about any events."""

import numpy as np
from torch import Tensor

from paperkit.runtime.devices import pick_device, to_device
from paperkit.tokenizers.arrays import spans
from paperkit.tokenizers.datasets import Sessions
from paperkit.tokenizers.structured import StructuredTokenizer
from paperkit.training.runs import Run


class SessionReader:
    """A Structformer of the binary task, on its own run's sessions."""

    def __init__(self, run: Run) -> None:
        self.network, self.tokenizer = run.model(), StructuredTokenizer.load(run.folder)
        self.most = run.spec.model.positions - 1
        self.tokens, self.device = Sessions(run.spec.data).tokens, pick_device()

    def rows(self, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The events that it reads of these sessions, and how many each has."""
        lengths = self.tokens.lengths[samples].clip(max=self.most)
        return spans(self.tokens.offsets[samples], lengths), lengths

    def log_odds(self, rows: np.ndarray, lengths: np.ndarray, gates: Tensor | None = None) -> Tensor:
        """Of the higher class, for sessions made of these events."""
        inputs = (to_device(self.tokens[name][rows], self.device) for name in ("categories", "numbers"))
        return self.network(*inputs, lengths, gates).diff(dim=1)[:, 0]
