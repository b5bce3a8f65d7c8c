"""Where to compute, and in which precision."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from paperkit.errors import PaperkitError

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_host = "cpu"  # tests change it, to send a CPU down a GPU's route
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
    return device.type != _host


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
    return pinned(array, device).to(device, non_blocking=device.type == "cuda")


def pinned(array: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """The array as a tensor, in pinned memory if it has yet to go to a CUDA device."""
    tensor = torch.as_tensor(array)
    if device.type != "cuda" or tensor.is_cuda:
        return tensor
    with torch.cuda.device(device):  # or a new thread would open GPU 0 to pin it
        return tensor.pin_memory()


def autocast(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[object]:
    return nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype=dtype)


def compute_dtype(device: torch.device) -> torch.dtype:
    """That of the enclosing `autocast`, if any."""
    is_mixed = torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)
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
