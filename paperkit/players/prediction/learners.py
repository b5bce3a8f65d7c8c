"""A predictor's base learners. Each is cross-validated, and predicts by the mean of its folds' models."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import nn

from paperkit.players.embedding.histories import HistoryTokenizer
from paperkit.players.embedding.network import PlayerEncoder
from paperkit.players.folders import load_arrays, save_arrays
from paperkit.players.prediction import linear
from paperkit.players.prediction.features import Features
from paperkit.players.prediction.fine_tuning import FineTuned, fine_tune
from paperkit.players.prediction.linear import ArcsinhScaler, LandmarkFeatures
from paperkit.runtime.checkpoints import load_weights, save_weights
from paperkit.runtime.workers import call_without_torch
from paperkit.tokenizers.arrays import TokenArrays


@dataclass(frozen=True)
class FoldData:
    features: Features
    targets: np.ndarray
    classes: int  # none for a number
    folds: np.ndarray
    seed: int

    @property
    def held_out(self) -> list[np.ndarray]:
        return [self.folds == fold for fold in np.unique(self.folds)]

    def out_of_fold(self, outputs: np.ndarray) -> np.ndarray:
        """Of a learner's outputs, each player's from the model that did not learn from them."""
        return np.asarray(outputs[self.folds, np.arange(len(self.folds))])


@dataclass(frozen=True)
class Linear:
    """Ridge or logistic regression. With `measures`, each fold's model reads that one measure alone."""

    inputs: str
    transforms: list[ArcsinhScaler | LandmarkFeatures]
    weights: list[np.ndarray]
    measures: list[str] | None = None

    @classmethod
    def fit(cls, inputs: str, data: FoldData, measures: list[str] | None = None, kernel: bool = False) -> Self:
        matrices, y = cls(inputs, [], [], measures)._matrices(data.features, len(data.held_out)), data.targets
        transforms, splits = [], []
        for x, out in zip(matrices, data.held_out, strict=True):
            transforms.append(transform := LandmarkFeatures.fit(x[~out]) if kernel else ArcsinhScaler.fit(x[~out]))
            splits.append((transform(x[~out]), y[~out], transform(x[out]), y[out]))
        return cls(inputs, transforms, linear.fit_folds(splits, data.classes), measures)

    def outputs(self, features: Features) -> np.ndarray:
        """(folds, players, outputs)"""
        folds = zip(self._matrices(features, len(self.weights)), self.transforms, self.weights, strict=True)
        return np.stack([linear.apply(weights, transform(x)) for x, transform, weights in folds])

    def _matrices(self, features: Features, folds: int) -> list[np.ndarray]:
        if self.measures:
            return [features.measures[[name]].to_numpy() for name in self.measures]
        return [features.matrix(self.inputs)] * folds

    def save(self, stem: Path) -> dict[str, Any]:
        folds = enumerate(zip(self.transforms, self.weights, strict=True))
        save_arrays(stem.with_suffix(".safetensors"), {str(k): vars(t) | {"weights": w} for k, (t, w) in folds})
        return {"inputs": self.inputs, "measures": self.measures}

    @classmethod
    def load(cls, stem: Path, about: dict[str, Any], encoder: PlayerEncoder | None) -> Self:
        groups = [group for _, group in sorted(load_arrays(stem.with_suffix(".safetensors")).items())]
        weights = [group.pop("weights") for group in groups]
        transforms = [LandmarkFeatures(**group) if "points" in group else ArcsinhScaler(**group) for group in groups]
        return cls(about["inputs"], transforms, weights, about["measures"])


def best_measures(data: FoldData) -> list[str]:
    """For each fold, the measure whose ranks go best with the other folds' labels. For two classes, by AUROC."""
    measures, best = data.features.measures, []
    targets = np.eye(data.classes)[data.targets] if data.classes else data.targets[:, None]
    for out in data.held_out:
        ranks = measures[~out].fillna(measures[~out].mean()).rank(pct=True).fillna(0.5).to_numpy()
        association = np.square(ranks.T @ (targets[~out] - targets[~out].mean(axis=0))).sum(axis=1)
        best.append(str(pd.Series(association, measures.columns).idxmax()))
    return best


@dataclass(frozen=True)
class Trees:
    """Gradient-boosted trees, as LightGBM's text."""

    inputs: str
    boosters: list[str]
    classes: int

    @classmethod
    def fit(cls, inputs: str, data: FoldData) -> Self:
        arguments = (data.features.matrix(inputs), data.targets, data.folds, data.classes, data.seed)
        return cls(inputs, call_boosters("fit_folds", *arguments), data.classes)

    def outputs(self, features: Features) -> np.ndarray:
        raw: np.ndarray = call_boosters("outputs", self.boosters, features.matrix(self.inputs))
        return np.concatenate([-raw / 2, raw / 2], axis=2) if self.classes == 2 else raw

    def save(self, stem: Path) -> dict[str, Any]:
        return {"inputs": self.inputs, "boosters": save_boosters(stem, self.boosters), "classes": self.classes}

    @classmethod
    def load(cls, stem: Path, about: dict[str, Any], encoder: PlayerEncoder | None) -> Self:
        return cls(about["inputs"], load_boosters(stem, about["boosters"]), about["classes"])


def call_boosters(function: str, *arguments: Any) -> Any:
    """A function of `boosters`, in a process without torch."""
    return call_without_torch(f"{__package__}.boosters:{function}", *arguments)


def save_boosters(stem: Path, boosters: list[str]) -> int:
    for place, text in enumerate(boosters):
        stem.with_suffix(f".{place}.txt").write_bytes(text.encode())
    return len(boosters)


def load_boosters(stem: Path, count: int) -> list[str]:
    return [stem.with_suffix(f".{place}.txt").read_bytes().decode() for place in range(count)]


@dataclass(frozen=True)
class Tuned:
    """The fine-tuned encoder."""

    scalers: list[ArcsinhScaler]
    networks: list[FineTuned]

    @classmethod
    def fit(cls, encoder: PlayerEncoder, data: FoldData, steps: int) -> Self:
        clock, scalers, networks = data.features.matrix("clock"), [], []
        for fold, out in enumerate(data.held_out):
            scalers.append(ArcsinhScaler.fit(clock[~out]))
            torch.manual_seed(data.seed + fold)
            networks.append(FineTuned(encoder, clock.shape[1], data.classes or 1).to(encoder.lift.weight.device))
            extras, rows = scalers[-1](clock), np.flatnonzero(~out)
            fine_tune(networks[-1], data.features.tokens, extras, data.targets, rows, steps, data.seed + fold)
        return cls(scalers, networks)

    def outputs(self, features: Features) -> np.ndarray:
        folds, clock = zip(self.networks, self.scalers, strict=True), features.matrix("clock")
        of_events = self.of_events(features.tokens) if features.tuned is None else features.tuned
        of_clock = np.stack([network.of_extras(scaler(clock)) for network, scaler in folds])
        return np.asarray(of_clock + of_events.reshape(len(clock), len(of_clock), -1).swapaxes(0, 1))

    def of_events(self, tokens: TokenArrays) -> np.ndarray:
        """(players, folds × outputs)"""
        return np.hstack([network.of_events(tokens) for network in self.networks])

    def attributions(self, features: Features, tokenizer: HistoryTokenizer) -> pd.DataFrame:
        """To the log-odds of 1, the likeliest class's lead over the mean, or the scaled number."""
        from paperkit.players.prediction.attribution import attribute_histories  # Captum imports pyplot

        outputs = self.outputs(features).mean(axis=0)
        width = outputs.shape[1]
        weights = np.eye(width)[outputs.argmax(axis=1)] - 1 / width
        weights = np.broadcast_to({1: [1.0], 2: [-1.0, 1.0]}.get(width, weights), outputs.shape).astype(np.float32)
        extras = (scaler(features.matrix("clock")) for scaler in self.scalers)
        table = attribute_histories([*zip(self.networks, extras, strict=True)], features.tokens, tokenizer, weights)
        table["player"] = features.measures.index[table["sample"]]
        return table.groupby(["player", "event", "field"])[["attribution"]].sum()

    def save(self, stem: Path) -> dict[str, Any]:
        save_weights(nn.ModuleList(self.networks), stem.with_suffix(".networks.safetensors"))
        save_arrays(stem.with_suffix(".safetensors"), {str(k): vars(s) for k, s in enumerate(self.scalers)})
        return {"outputs": self.networks[0].head.out_features}

    @classmethod
    def load(cls, stem: Path, about: dict[str, Any], encoder: PlayerEncoder | None) -> Self:
        assert encoder
        scalers = [ArcsinhScaler(**group) for _, group in sorted(load_arrays(stem.with_suffix(".safetensors")).items())]
        networks = [FineTuned(encoder, len(scaler.mean), about["outputs"]) for scaler in scalers]
        load_weights(nn.ModuleList(networks), stem.with_suffix(".networks.safetensors"))
        return cls(scalers, networks)


Learner = Linear | Trees | Tuned
LEARNERS: dict[str, type[Learner]] = {"Linear": Linear, "Trees": Trees, "Tuned": Tuned}
