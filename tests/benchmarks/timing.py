"""One contender's times and memory, in a fresh process."""

import importlib
import multiprocessing
import os
import resource
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from paperkit.runtime.workers import KEEP_FREED_MEMORY

_PRODUCTS = ("aten::mm", "aten::addmm", "aten::bmm", "aten::baddbmm")


def in_own_process(function, *arguments):
    os.environ.update(KEEP_FREED_MEMORY)  # as under make, and for the stock models too: it is no gain of ours
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def machine():
    """The best precision here, and the operations a second of a large matrix product in it."""
    import torch

    from paperkit.runtime.devices import pick_device, pick_dtype

    device = pick_device()
    dtype, size = pick_dtype(device), 8192 if device.type == "cuda" else 2048
    matrix = torch.rand(size, size, device=device, dtype=dtype)
    best = min(_seconds(lambda: (matrix @ matrix)[0, 0].item()) for _ in range(20))
    precision = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "fp16"}[dtype]
    return {"precision": precision, "device": device.type, "threads": torch.get_num_threads()}, 2 * size**3 / best


def measure(case, contender, precision):
    module, _, function = case.workload.partition(".")
    workload = getattr(importlib.import_module(f"tests.benchmarks.{module}"), function)
    draw = workload(contender, precision, **case.settings)
    if case.is_network:
        # A batch's new shapes compile kernels. A run pays for that in its first steps, and so does the warm-up.
        seed, until = case.rounds, time.perf_counter() + 4
        while time.perf_counter() < until:
            draw(seed := seed + 1)()
    seconds = [_seconds(draw(seed)) for seed in range(case.rounds)]
    result = {"s": np.median(seconds), "min_s": min(seconds), "max_s": max(seconds), "mb": _peak_bytes(case) / 1e6}
    if case.is_network and contender == "ours":
        result |= _profile(draw(int(np.argsort(seconds)[len(seconds) // 2])))
    return result


def _seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _peak_bytes(case):
    if case.is_network and (cuda := sys.modules["torch"].cuda).is_initialized():
        return cuda.max_memory_allocated()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _profile(step):
    """The operations in the median round's matrix products, and where its time goes."""
    from torch.profiler import _ExperimentalConfig, profile

    # Embedding gives each core a thread of its own.
    with profile(with_flops=True, experimental_config=_ExperimentalConfig(profile_all_threads=True)) as recorded:
        step()
    times, operations = Counter(), 0
    for event in recorded.key_averages():
        is_product = event.key in _PRODUCTS
        operations += event.flops * is_product
        times["products" if is_product else event.key.removeprefix("aten::")] += (
            event.self_device_time_total or event.self_cpu_time_total
        )
    shares = (f"{name} {spent / times.total():.0%}" for name, spent in times.most_common(5))
    return {"operations": operations, "profile": "; ".join(shares)}
