"""A network's weights, to and from a safetensors file."""

from pathlib import Path
from typing import TypeVar

from safetensors.torch import load_file, save_file
from torch import nn

from paperkit.training.devices import pick_device

Network = TypeVar("Network", bound=nn.Module)


def save_weights(network: nn.Module, path: Path) -> None:
    # Cloned, because a GRU's weights on a GPU share one buffer.
    save_file({name: value.cpu().clone() for name, value in network.state_dict().items()}, path)


def load_weights(network: Network, path: Path) -> Network:
    network.load_state_dict(load_file(path))
    return network.to(pick_device()).eval()
