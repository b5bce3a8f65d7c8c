"""A run's state between two steps, as one safetensors file that carries its own checksum (docs/formats.md)."""

import hashlib
import json
import math
import os
import time
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from paperkit import store
from paperkit.errors import PaperkitError
from paperkit.training.teams import ALONE, Team

_SECONDS = 30.0  # between two checkpoints
_MOST_SHARE = 0.05  # of the time goes to writing them
_STATE, _CHECKSUM, _TENSOR = "state.json", "sha256", "$tensor"


class Checkpoints:
    def __init__(self, path: Path, team: Team = ALONE) -> None:
        self.path, self.team, self.seconds = path, team, _seconds()
        self.next = time.monotonic() + (_SECONDS if self.seconds is None else self.seconds)

    @property
    def is_due(self) -> bool:
        return not self.team.rank and time.monotonic() >= self.next

    def write(self, state: dict[str, Any]) -> None:
        """`state` is what JSON can hold, with tensors anywhere in it."""
        started = time.monotonic()
        tensors: dict[str, Tensor] = {}

        def set_aside(tensor: Tensor) -> dict[str, str]:
            tensors[name := str(len(tensors))] = tensor.detach().to("cpu", copy=True).contiguous()
            return {_TENSOR: name}

        text = json.dumps({"format": store.FORMAT, **state}, default=set_aside)
        tensors[_STATE] = _as_tensor(text.encode())
        with store.replacing(self.path) as scratch:
            scratch.write_bytes(save({**tensors, _CHECKSUM: _checksum(tensors)}))
        now = time.monotonic()
        self.next = now + (max(_SECONDS, (now - started) / _MOST_SHARE) if self.seconds is None else self.seconds)

    def read(self) -> dict[str, Any] | None:
        """The lead's last state, for every member. None if there is none, or it is damaged."""
        content = self.path.read_bytes() if not self.team.rank and self.path.exists() else b""
        try:
            tensors = load(self.team.exchange(content)[0])
            if not torch.equal(tensors.pop(_CHECKSUM), _checksum(tensors)):
                return None
        except (SafetensorError, KeyError):
            return None
        text = tensors[_STATE].numpy().tobytes()
        state: dict[str, Any] = json.loads(text, object_hook=lambda part: tensors.get(part.get(_TENSOR, ""), part))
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


def _checksum(tensors: dict[str, Tensor]) -> Tensor:
    checksum = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        checksum.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        checksum.update(tensor.flatten().view(torch.uint8).numpy().data)
    return _as_tensor(checksum.digest())


def _as_tensor(content: bytes) -> Tensor:
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)
