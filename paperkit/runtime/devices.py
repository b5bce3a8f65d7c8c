"""Where to compute, and in which precision."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

from paperkit.errors import PaperkitError

Result = TypeVar("Result")
_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_HOST = "cpu"  # tests change it, to send a CPU down a GPU's route
_ALIGNMENT = 16  # bytes
TOKENS_ON_A_GPU = 2**15  # or events, in a batch with no gradients: enough to keep one busy


def pick_device() -> torch.device:
    """`PAPERKIT_DEVICE`, or else CUDA if it is present. Apple's MPS has never been tested, so it must be named."""
    present = {"cuda": torch.cuda.is_available(), "cpu": True, "mps": torch.backends.mps.is_available()}
    usable = [name for name, is_present in present.items() if is_present]
    name = os.environ.get("PAPERKIT_DEVICE") or usable[0]
    kind, colon, index = name.partition(":")
    if kind not in usable or (colon and not index.isdecimal()):
        raise PaperkitError(f"PAPERKIT_DEVICE is {name!r}, but this machine has {' and '.join(usable)}.")
    if kind == "cuda":
        _check_card(number := int(index or torch.cuda.current_device()))
        torch.cuda.set_device(number)  # each thread and worker has a current one, and would otherwise open GPU 0 too
    return torch.device(name)


def _check_card(index: int) -> None:
    """`cuda.is_available()` is true even of a card that this build of torch has no kernels for."""
    if index >= (count := torch.cuda.device_count()):
        raise PaperkitError(f"PAPERKIT_DEVICE names GPU {index}. This machine has {count}, numbered from 0.")
    major, minor = torch.cuda.get_device_capability(index)
    built = [(kind, int(n)) for kind, n in re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))]
    # A binary (sm) runs on later cards of its own generation, and PTX (compute) on all later ones. ROCm lists neither.
    if built and not any(n <= 10 * major + minor and (kind == "compute" or n // 10 == major) for kind, n in built):
        raise PaperkitError(
            f"torch {torch.__version__} has no kernels for this {torch.cuda.get_device_name(index)}, whose compute "
            f"capability is {major}.{minor}. Install a build that has (https://pytorch.org/get-started/locally/), or "
            "set PAPERKIT_DEVICE=cpu."
        )


def is_accelerator(device: torch.device) -> bool:
    """One gets a few large kernels of fixed shapes. A CPU gets the least arithmetic, in pieces that fit its cache."""
    return device.type != _HOST


def pick_dtype(device: torch.device, precision: str = "auto") -> torch.dtype:
    """FP16 is for GPUs. A CPU gets bf16 only if it has the instructions: emulated, it is far slower than fp32."""
    if precision != "auto" and (precision, device.type) != ("fp16", "cpu"):
        return _DTYPES[precision]
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    capabilities = torch.cpu.get_capabilities()
    native = device.type == "cpu" and (capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
    return torch.bfloat16 if native else torch.float32


def to_device(array: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """From pinned memory, a copy to a CUDA device is queued and not waited for."""
    return _pinned(torch.as_tensor(array), device).to(device, non_blocking=device.type == "cuda")


def staged(arrays: Any, device: torch.device) -> Callable[[], Any]:
    """Packs the NumPy arrays of nested tuples, lists and dicts into one pinned buffer now, perhaps in another thread.

    The function that it returns makes one copy to the device, and gives the same nest with tensors.
    """
    if not is_accelerator(device):
        return lambda: tree_map_only(np.ndarray, torch.as_tensor, arrays)
    leaves, nest = tree_flatten(arrays)
    hosts = {
        i: torch.as_tensor(np.require(x, None, ["C", "W"])) for i, x in enumerate(leaves) if isinstance(x, np.ndarray)
    }
    sizes = [-(-host.nbytes // _ALIGNMENT) * _ALIGNMENT for host in hosts.values()]

    def unpacked(buffer: Tensor) -> dict[int, Tensor]:
        parts = zip(hosts.items(), buffer.split(sizes), strict=True)
        return {i: part[: host.nbytes].view(host.dtype).view(host.shape) for (i, host), part in parts}

    buffer = torch.empty(sum(sizes), dtype=torch.uint8)
    for i, part in unpacked(buffer).items():
        part.copy_(hosts[i])
    buffer = _pinned(buffer, device)

    def copy() -> Any:
        tensors = unpacked(to_device(buffer, device))
        return tree_unflatten([tensors.get(i, leaf) for i, leaf in enumerate(leaves)], nest)

    return copy


def _pinned(tensor: Tensor, device: torch.device) -> Tensor:
    if device.type != "cuda":
        return tensor
    with torch.cuda.device(device):  # or a new thread would open GPU 0 to pin it
        return tensor.pin_memory()


def is_out_of_memory(error: BaseException) -> bool:
    """MPS, and CUDA's own libraries, raise a plain `RuntimeError`."""
    is_said = any(words in str(error) for words in ("out of memory", "_ALLOC_FAILED"))
    return isinstance(error, torch.OutOfMemoryError) or (isinstance(error, RuntimeError) and is_said)


@contextmanager
def naming_out_of_memory(doing: str) -> Iterator[None]:
    """For work that cannot be cut smaller."""
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise PaperkitError(
            f"The device ran out of memory {doing}. Free some of it, choose a smaller profile, or set "
            "PAPERKIT_DEVICE=cpu."
        ) from None


def in_halves(function: Callable[[np.ndarray], Result], samples: np.ndarray) -> list[Result]:
    """`[function(samples)]`, or if memory runs out, the same of each half in turn."""
    with naming_out_of_memory("on a single sample"):
        try:
            return [function(samples)]
        except RuntimeError as error:
            if len(samples) < 2 or not is_out_of_memory(error):
                raise
    return [result for half in np.array_split(samples, 2) for result in in_halves(function, half)]


def autocast(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[object]:
    return nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype=dtype)


def compute_dtype(device: torch.device) -> torch.dtype:
    """That of the enclosing `autocast`, if any."""
    can_mix = device.type in ("cpu", "cuda") or torch.amp.is_autocast_available(device.type)  # 2.11 cannot trace that
    is_mixed = can_mix and torch.is_autocast_enabled(device.type)
    return torch.get_autocast_dtype(device.type) if is_mixed else torch.get_default_dtype()


@contextmanager
def threads(count: int | None) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def single_thread() -> Iterator[None]:
    """Sums differ with the number of threads, and training magnifies that. On a busy machine, threads also stall."""
    with threads(1), threadpool_limits(1):
        yield
