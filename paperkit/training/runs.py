"""The store of finished runs: `train` returns one, and trains only if it has to."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

from paperkit import store
from paperkit.errors import PaperkitError
from paperkit.training.delegation import delegate, has_lead
from paperkit.training.scheduling import train_in_turn, train_in_workers
from paperkit.training.spec import RunSpec, TreeSearch

_PREDICTIONS = {"fit": "fit_predictions.safetensors", "validation": "predictions.safetensors"}


@dataclass(frozen=True)
class Run:
    folder: Path
    spec: RunSpec

    @property
    def key(self) -> str:
        return self.folder.name

    @cached_property
    def record(self) -> dict[str, Any]:
        return store.read_json(self.folder / "run.json")

    def predictions(self, split: str = "validation") -> dict[str, np.ndarray]:
        """The sessions that were scored (`samples`), and the model's `outputs` for them.

        A masked model's samples are the rows of its masked tokens, and its outputs their loss and whether it was right.
        """
        return load_file(self.folder / _PREDICTIONS[split])


def train(spec: RunSpec) -> Run:
    return train_all([spec])[0]


def train_all(specs: Iterable[RunSpec]) -> list[Run]:
    """The runs in the order given. One progress bar covers all that are not in the store yet."""
    specs = list(specs)
    keys = [spec.key for spec in specs]
    missing = {key: spec for key, spec in zip(keys, specs, strict=True) if not store.find(f"runs/{key}")}
    trees = [spec for spec in missing.values() if isinstance(spec.model, TreeSearch)]
    networks = [spec for spec in missing.values() if not isinstance(spec.model, TreeSearch)]
    # Other processes read the files, so they cannot run what only this one holds.
    is_on_disk = all(code.key() == code.key_on_disk() for code in {spec.code for spec in networks})
    if trees:
        train_in_workers(trees, train_one, "LightGBM")  # always apart from torch
    if networks and has_lead() and is_on_disk:
        train_in_turn(networks, delegate)
    elif networks and is_on_disk and _fit_side_by_side(networks):
        train_in_workers(networks, train_one, "Networks")
    elif networks:
        train_in_turn(networks, train_one)
    if missing and any(not store.find(f"runs/{key}") for key in keys):
        raise PaperkitError("The package's code changed while it trained. Restart the kernel, and run this again.")
    return [Run(store.locate(f"runs/{key}"), spec) for key, spec in zip(keys, specs, strict=True)]


def _fit_side_by_side(specs: list[RunSpec]) -> bool:
    """A small model keeps one core busier than it keeps two."""
    from paperkit.training.devices import pick_device

    single = all(spec.optimisation and spec.optimisation.cpu_threads == 1 for spec in specs)
    return single and len(specs) > 1 and pick_device().type == "cpu"


def train_one(spec: RunSpec, report: Callable[[float], None]) -> None:
    def build(folder: Path) -> None:
        trainer = import_module(f"paperkit.training.{'boosting' if isinstance(spec.model, TreeSearch) else 'networks'}")
        started, code = time.perf_counter(), spec.code_key
        record = trainer.fit(spec, folder, report)
        for split, file in _PREDICTIONS.items():
            arrays = {name: record[split].pop(name) for name in ("samples", "outputs") if name in record.get(split, ())}
            if arrays:
                save_file(arrays, folder / file)
        seconds = round(time.perf_counter() - started, 1)
        about = {"spec": spec.to_dict(), "data_fingerprint": store.fingerprint(spec.data), "seconds": seconds}
        store.write_json(folder / "run.json", {**about, "code": code, **record})

    store.entry(f"runs/{spec.key}", build)
    report(1.0)
