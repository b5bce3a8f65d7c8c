"""The store of finished runs: `train` returns one, and trains only if it has to."""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

from paperkit import store
from paperkit.errors import PaperkitError
from paperkit.runtime.scheduling import cost, run_queues
from paperkit.runtime.workers import Report, has_rank0, progress_bar, run_in_turn, send_to_rank0
from paperkit.training.spec import RunSpec

_PREDICTIONS = {"fit": "fit_predictions.safetensors", "validation": "predictions.safetensors"}


@dataclass(frozen=True)
class Run:
    folder: Path
    spec: RunSpec

    def __post_init__(self) -> None:
        object.__setattr__(self, "folder", Path(self.folder).expanduser())  # it may be given as text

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

    def model(self) -> Any:
        """The trained network, on the best device and in evaluation mode. For trees, a `lightgbm.Booster`.

        On macOS, load trees in a process that has not imported torch.
        """
        shape, objective = self.spec.model, self.spec.objective
        if not self.spec.is_network and not hasattr(shape, "load"):
            raise PaperkitError(f"Give {type(shape).__name__} a method load(folder) that opens what its fit saves.")
        if not self.spec.is_network:
            return shape.load(self.folder)
        from paperkit.runtime.checkpoints import load_weights
        from paperkit.runtime.devices import pick_device
        from paperkit.training.networks import WEIGHTS, build_task

        if self.spec.has_own_format and hasattr(objective, "network"):
            return shape.load(self.folder).to(pick_device())
        # An inherited `network` does not count beside a new `task`, which may build another model.
        latest = next(vars(kind) for kind in type(objective).__mro__ if vars(kind).keys() & {"network", "task"})
        if "network" in latest:  # from the run's own folder, so the tokens may be gone
            return load_weights(latest["network"](objective, shape, self.folder), self.folder / WEIGHTS)
        return load_weights(build_task(self.spec, pick_device()).model, self.folder / WEIGHTS)


def train(spec: RunSpec) -> Run:
    return train_all([spec])[0]


def train_all(specs: Iterable[RunSpec]) -> list[Run]:
    """The runs in the order given. Those that the store lacks are trained, side by side where that is faster."""
    specs = list(specs)
    keys = [spec.key for spec in specs]
    missing = {key: spec for key, spec in zip(keys, specs, strict=True) if not store.find(f"runs/{key}")}
    here = [spec for spec in missing.values() if not spec.is_as_on_disk]  # other processes read the package's files
    trees = [spec for spec in missing.values() if spec not in here and not spec.is_network]
    networks = [spec for spec in missing.values() if spec not in here and spec.is_network]
    for title, some in (("LightGBM", trees), ("Networks", networks)):
        if some:
            with progress_bar([*map(cost, some)], title) as show:
                if some is networks and has_rank0():
                    send_to_rank0([spec.to_dict() for spec in some], show)
                else:
                    run_queues(some, train_one, show)
    if here:
        trained: dict[str, str] = {}

        def train_here(key: str, report: Report) -> None:
            trained[key] = missing[key].key  # anew, since an earlier run may have changed a list that a class refers to
            train_one(missing[key], report)

        with progress_bar([*map(cost, here)], "Models of this process") as show:
            run_in_turn([partial(train_here, key) for key, spec in missing.items() if spec in here], show)
        keys = [trained.get(key, key) for key in keys]
    if missing and any(not store.find(f"runs/{key}") for key in keys):
        raise PaperkitError("The code changed while it trained. Restart the kernel, and run this again.")
    return [Run(store.locate(f"runs/{key}"), spec) for key, spec in zip(keys, specs, strict=True)]


def train_one(spec: RunSpec, report: Report, wait: bool = True) -> None:
    """Unless it is to `wait`, it passes over a run that another process is training."""

    def build(folder: Path) -> None:
        started, code = time.perf_counter(), spec.code_key
        if hasattr(spec.model, "fit"):
            record = spec.model.fit(spec, folder, report)
        else:
            from paperkit.training.networks import fit

            record = fit(spec, folder, report)
        for split, file in _PREDICTIONS.items():
            arrays = {name: record[split].pop(name) for name in ("samples", "outputs") if name in record.get(split, ())}
            if arrays:
                save_file(arrays, folder / file)
        seconds = round(time.perf_counter() - started, 1)
        about = {"spec": spec.to_dict(), "data_fingerprint": store.fingerprint(spec.data), "seconds": seconds}
        store.write_json(folder / "run.json", {**about, "code": code, **record})

    with suppress(store.Busy):
        store.entry(f"runs/{spec.key}", build, wait)
        report(1.0)
