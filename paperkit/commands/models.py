"""What `fit`, `embed`, `segment` and `predict` do. Whatever can be checked is checked before any training."""

import io
import os
from argparse import Namespace
from collections import deque
from collections.abc import Iterable, Iterator
from fnmatch import fnmatch
from pathlib import Path

import pandas as pd

from paperkit.commands.logs import read
from paperkit.errors import PaperkitError, printable
from paperkit.events.label_files import read_labels
from paperkit.events.log import Cutoff, EventLog
from paperkit.events.moments import as_moment, up_to
from paperkit.events.reading import locate
from paperkit.players.folders import MODEL, PREDICTOR, check_replaceable
from paperkit.players.labels.outcomes import churn_labels
from paperkit.players.model import PlayerModel, load
from paperkit.players.outputs import check_same_kind, merge_pieces
from paperkit.players.predictor import Predictor
from paperkit.runtime import distributed

ALARM = 3  # the exit status where the scores are written, and something needs attention


def fit(arguments: Namespace) -> None:
    options = {name: getattr(arguments, name) for name in ("minutes", "encoder", "segments")}
    model = PlayerModel(arguments.seed, **options)
    check_replaceable(arguments.out, MODEL)
    model.fit(log := read(arguments)).save(arguments.out)
    views = model.describe_views()
    print(
        f"Fitted on a log of {log.players['events'].sum():,} events by {log.players.height:,} players. For "
        f"{views.loc['all', 'matched']:.1%} of {views.attrs['queries']:,} held-out players, the later half of their "
        f"history finds the earlier half among {views.attrs['rivals']:,}.\nWrote {arguments.out}"
    )


def embed(arguments: Namespace) -> None:
    with distributed.init_distributed() as group:
        if group.rank:
            group.all_gather_bytes(b"")  # rank 0 reads the log into the store first
        model, _, log = _open(arguments)
        if not group.rank:
            group.all_gather_bytes(b"")
        log = model._cut(model._conformed(log), _cutoff(arguments, model, log))
        local = model._vectors(log, group.shard)
        pieces = local if group.world_size == 1 else _in_rounds(local, group)
        if group.rank:
            deque(pieces, maxlen=0)
        else:
            model._unseen(log)
            write_players(map(log.own_ids, pieces), arguments.out)


def _in_rounds(local: Iterator[pd.DataFrame], group: distributed.ProcessGroup) -> Iterator[pd.DataFrame]:
    """All the ranks' pieces, one of each at a time. A rank can have none, if the partitions are few."""
    packed = (piece.to_parquet(compression=None) for piece in local)
    while any(shares := group.all_gather_bytes(next(packed, b""))):
        yield from (pd.read_parquet(io.BytesIO(share)) for share in shares if share)


def segment(arguments: Namespace) -> None:
    model, _, log = _open(arguments)
    options = {"cutoff": _cutoff(arguments, model, log), "whole_histories": arguments.whole_histories}
    table, about = model.segment(log, arguments.segments, **options), model.describe_segments(arguments.segments)
    _show(
        about[["name", "stability"]].assign(players=table["segment"].value_counts().reindex(about.index, fill_value=0))
    )
    write_players([table], arguments.out)


def predict(arguments: Namespace) -> int:
    learns = arguments.labels is not None or arguments.churn is not None
    _check_prediction(arguments, learns)
    model, predictor, log = _open(arguments)
    if learns:
        known = up_to(model._described(log), arguments.as_of)[0]
        labels = (
            churn_labels(known, arguments.observe, arguments.churn, active=arguments.active)
            if arguments.labels is None
            else arguments.labels
        )
        predictor = model.fit_predictor(known, labels, kind=arguments.kind, whole_log=arguments.whole_log)
        _show(predictor.candidates)
        print(printable(f"Kept: {predictor.kept}. The one rule reads: {predictor.rule}."))
    elif predictor is None:
        raise PaperkitError(
            f"{arguments.model} is a model, and has not learnt what to predict. Add --labels FILE or --churn 7d, or "
            "name a folder that predict --save has written."
        )
    if arguments.save is not None:
        predictor.save(arguments.save)
        print(f"Wrote {arguments.save}{'' if learns else ', a copy: it takes --churn or --labels to learn again'}")
    table = predictor.explain(log, arguments.as_of, whole_histories=arguments.whole_histories)
    print(f"Base rate, of the {predictor.base_rate}.")
    if "status" in table:
        print(f"Status: {', '.join(f'{count:,} {name}' for name, count in table['status'].value_counts().items())}.")
    write_players([table], arguments.out)
    if arguments.backtest:
        table = predictor.backtest(known, labels)
        told = "Backtest: learnt from {trained:,} labels before {moment}, scored on {tested:,} after."
        print(told.format(**table.attrs))
        _show(table)
    moment = None if arguments.as_of is None else as_moment(arguments.as_of, log, "--as-of")
    return ALARM if log.coverage.is_broken_at(moment) else 0


def _cutoff(arguments: Namespace, model: PlayerModel, log: EventLog) -> "Cutoff | None":
    """A moment, or a file of labels."""
    if arguments.cutoff is None or not Path(arguments.cutoff).expanduser().is_file():
        return None if arguments.cutoff is None else str(arguments.cutoff)
    return read_labels(arguments.cutoff, model._described(log))[0]


def _check_prediction(arguments: Namespace, learns: bool) -> None:
    for name in ("observe", "active"):
        if getattr(arguments, name) is not None and arguments.churn is None:
            raise PaperkitError(f"--{name} goes with --churn, as in: --churn 10d --{name} 5d")
    if (arguments.kind or arguments.backtest) and not learns:
        raise PaperkitError("--kind and --backtest go with --labels or --churn.")
    folder = None if arguments.save is None else check_replaceable(arguments.save, PREDICTOR)
    if folder and Path(arguments.out).expanduser().resolve().is_relative_to(folder):
        raise PaperkitError("--out lies inside --save, which holds the predictor alone. Name a file outside it.")


def check_output(arguments: Namespace) -> None:
    others = (getattr(arguments, name, None) for name in ("model", "labels", "cutoff", "attributes", "segments_from"))
    inputs = [locate(arguments.log)[0], *others]
    _check_writable(Path(arguments.out).expanduser(), [Path(name).expanduser() for name in inputs if name])
    check_same_kind(Path(arguments.out).expanduser(), arguments.command)


def _open(arguments: Namespace) -> tuple[PlayerModel, Predictor | None, EventLog]:
    check_output(arguments)
    opened = load(arguments.model)
    model, predictor = (opened.model, opened) if isinstance(opened, Predictor) else (opened, None)
    return model, predictor, read(arguments, model._fitted.schema)


def _check_writable(path: Path, inputs: list[Path]) -> None:
    if path.suffix.lower() not in (".csv", ".parquet") or path.is_dir():
        raise PaperkitError(f"--out must be a file that ends in .csv or .parquet, and is {path}.")
    target = path.resolve()
    for source in (source.resolve() for source in inputs):
        if target.is_relative_to(source) or (not source.exists() and fnmatch(str(target), str(source))):
            raise PaperkitError(
                f"--out names {path}, which is part of the input {source.name}: that would be lost or misread. Name a "
                "file outside it."
            )
    parent = next(folder for folder in path.resolve().parents if folder.exists())
    if not (parent.is_dir() and os.access(parent, os.W_OK)):
        raise PaperkitError(f"Cannot write {path}: {parent} is no folder that you can write in.")


def write_players(pieces: Iterable[pd.DataFrame], name: str) -> None:
    print(f"Wrote {merge_pieces(pieces, Path(name).expanduser().resolve()):,} players to {name}")


def _show(table: pd.DataFrame) -> None:
    cells = table.reset_index().map(lambda cell: printable(cell) if isinstance(cell, str) else cell)
    print(cells.to_string(index=False, float_format="{:.3f}".format))
