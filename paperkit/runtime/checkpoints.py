"""A network's weights as safetensors, and the checkpoints that an interrupted run resumes from (docs/reference.md)."""

import io
import math
import os
import time
import zipfile
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors.torch import load_file, save_file
from torch import nn

from paperkit import store
from paperkit.errors import PaperkitError, notify
from paperkit.runtime.devices import pick_device
from paperkit.runtime.distributed import SINGLE_PROCESS, ProcessGroup

Network = TypeVar("Network", bound=nn.Module)
_SECONDS = 30.0  # between two checkpoints
_MOST_SHARE = 0.05  # of the time goes to writing them


def save_weights(network: nn.Module, path: Path) -> None:
    # Cloned, because tied weights, and a GRU's on a GPU, share one buffer.
    save_file({name: value.cpu().contiguous().clone() for name, value in network.state_dict().items()}, path)


def load_weights(network: Network, path: Path) -> Network:
    network.load_state_dict(load_file(path))
    return network.to(pick_device()).eval()


class Checkpoints:
    def __init__(self, path: Path, group: ProcessGroup = SINGLE_PROCESS) -> None:
        self.path, self.group, self.seconds = path, group, _seconds()
        self.next = time.monotonic() + (_SECONDS if self.seconds is None else self.seconds)

    @property
    def is_due(self) -> bool:
        return not self.group.rank and time.monotonic() >= self.next

    def write(self, state: dict[str, Any]) -> None:
        started = time.monotonic()
        with store.replacing(self.path) as scratch, scratch.open("wb") as file:
            torch.save({"format": store.FORMAT, **state}, file)
        now = time.monotonic()
        self.next = now + (max(_SECONDS, (now - started) / _MOST_SHARE) if self.seconds is None else self.seconds)

    def read(self) -> dict[str, Any] | None:
        """Rank 0's last state, on every rank. None if there is none, or it is damaged."""
        content = self.path.read_bytes() if not self.group.rank and self.path.exists() else b""
        if not (content := self.group.all_gather_bytes(content)[0]):
            return None
        try:
            if zipfile.ZipFile(io.BytesIO(content)).testzip():  # torch writes a zip file, and does not check its sums
                raise zipfile.BadZipFile
            state: dict[str, Any] = torch.load(io.BytesIO(content), "cpu", weights_only=True)
        except Exception:  # damage can show as nearly any error
            notify(f"The checkpoint {self.path} cannot be read, so its run starts again.")
            return None
        store.check_format(state.pop("format"), self.path)
        return state


def _seconds() -> float | None:
    if not (text := os.environ.get("PAPERKIT_CHECKPOINT_SECONDS")):
        return None
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds >= 0:
        raise PaperkitError(f"PAPERKIT_CHECKPOINT_SECONDS is {text!r}. Set it to a number, such as 60.")
    return seconds
