"""`paperkit daily`: score a growing folder of files, and say whether tracking has broken or the predictor has aged."""

import atexit
import gc
import re
import shlex
import shutil
from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path
from typing import cast

import numpy as np
from filelock import FileLock

from paperkit import store
from paperkit.commands.cleaning import delete_abandoned_jobs, forget_removed_players
from paperkit.commands.logs import read
from paperkit.commands.models import ALARM, check_output, write_players
from paperkit.errors import PaperkitError, Unsupported, counted, notify, printable
from paperkit.events.growing import GrowingFolder
from paperkit.events.moments import format_duration, format_moment, up_to
from paperkit.events.reading import as_flags
from paperkit.players import ageing
from paperkit.players.daily import PlayerCache, explained, segmented
from paperkit.players.folders import MODEL, PREDICTOR, opened
from paperkit.players.labels.outcomes import EVERYONE, Outcome
from paperkit.players.model import load
from paperkit.players.prediction.learners import call_boosters
from paperkit.players.predictor import Predictor

_RECOVERY = timedelta(days=14)  # until then, what differs may be the outage's doing


def daily(arguments: Namespace) -> int:
    """One job a predictor's folder and a log. A second run of it waits for the first."""
    check_output(arguments)
    atexit.register(gc.freeze)  # Python's last collection, over all of torch, takes over a second
    model, log = (str(Path(name).expanduser().resolve()) for name in (arguments.model, arguments.log))
    folder = store.home() / "cache/daily" / store.digest(model, log)
    delete_abandoned_jobs()
    with store.writing(folder), FileLock(folder.with_name(f".{folder.name}.lock")):
        folder.mkdir(mode=0o700, exist_ok=True)
        place = next(path for path in (Path(log), *Path(log).parents) if path.exists())  # a glob's folder
        store.write_json(folder / "job.json", {"needs": [model, str(place)]})
        try:
            return _run(arguments, folder)
        except BaseException:  # what it holds could no longer be kept in step with the export
            shutil.rmtree(folder)
            raise


def _run(arguments: Namespace, folder: Path) -> int:
    if not ((saved := Path(arguments.model).expanduser()) / PREDICTOR).is_file():
        if not (saved / MODEL).is_file():
            raise PaperkitError(f"There is no predictor at {saved}. Name a folder that predict --save has written.")
        words = ["paperkit", "predict", arguments.model, arguments.log, *as_flags(arguments.settings), "--churn", "7d"]
        words += ["--save", str(saved.with_name(f"{saved.name}-churn")), "--out", _beside(arguments.out)]
        raise PaperkitError(
            f"{saved} is a model, and has not learnt what to predict. Name a folder that predict --save has written, "
            f"and give the model as --segments-from. To make one from a model: {shlex.join(words)}"
        )
    predictor, source = cast(Predictor, load(arguments.model)), arguments.segments_from or arguments.model
    state, other = predictor._state, load(source) if arguments.segments_from else predictor
    model = other.model if isinstance(other, Predictor) else other
    schemas = predictor.model._fitted.schema, model._fitted.schema
    sources = sorted(path for path in Path(__file__).parents[1].rglob("*") if path.suffix in (".py", ".toml"))
    code = store.digest(store.file_digest(sources), store.versions())
    growing = GrowingFolder(_only(folder / "files", code), frozenset(name for own in schemas for name in own.kinds))
    with ThreadPoolExecutor(1) as pool:
        # Their process takes a second to start.
        pool.submit(call_boosters, "contributions", [], np.zeros((0, 0)), np.zeros(0, int))
        log = read(arguments, schemas[0], growing)
    if not growing.has_only_grown:
        forget_removed_players(log, folder)
    conformed = predictor.model._conformed(log)
    print(f"Read {counted(len(growing.new), 'new file')}. The log ends at {format_moment(conformed.end())}.")

    own, segments = (store.file_digest([opened(name) / "entry.json"]) for name in (arguments.model, source))
    cache = PlayerCache(_only(folder / "players", store.digest(own, segments, code)))
    kept = _only(folder / "scores", own)
    with ThreadPoolExecutor(1) as pool:  # much of scoring uses one core
        drift = pool.submit(ageing.input_drift, state, conformed)
        scores = explained(predictor, conformed, cache, whole_histories=arguments.whole_histories)
    if schemas[0] != schemas[1]:  # it may read the files in another way
        log = read(arguments, schemas[1], growing, quietly=True)
    members = segmented(model, up_to(log, None)[0], cache, arguments.whole_histories)
    table = scores.assign(segment=members["segment"], segment_name=members["name"])
    print(f"Scored {counted(cache.computed['scores'], 'player')}. The others' scores cannot have changed.")
    write_players([conformed.own_ids(table)], arguments.out)
    cache.save(scores.index)
    growing.prune()
    if conformed.coverage.fault:  # the reading has said what broke. Nothing is to be learnt from this log
        return ALARM
    if any(stop > conformed.end() - _RECOVERY for _, stop in conformed.coverage.outages):
        print("Calibration and drift: not checked so soon after an outage.")
        return 0

    def calibration() -> ageing.Finding:
        if arguments.labels:
            return ageing.calibration(state, ageing.given_labels(state, conformed, arguments.labels))
        return ageing.calibration(state, ageing.due_labels(state, conformed, scores, kept))

    if has_aged := any([_check("Calibration", calibration), _check("Drift", drift.result)]):
        notify(f"The predictor has aged. Learn it again{_how_to_learn(arguments, state.outcome)}")
    return ALARM if has_aged and arguments.strict else 0


def _how_to_learn(arguments: Namespace, outcome: Outcome | None) -> str:
    if outcome and outcome.measure == "churn":
        lengths = {"--churn": outcome.horizon, "--observe": outcome.observe, "--active": outcome.active}
        spelt = {flag: re.sub(r" (.).*", r"\1", format_duration(length)) for flag, length in lengths.items() if length}
        labels = [word for pair in spelt.items() for word in pair]  # such as --churn 7d
        labels += ["--active", EVERYONE] * (not outcome.active and not outcome.observe)
    elif arguments.labels:
        labels = ["--labels", arguments.labels]
    else:
        return ", in the way that it was made, from later labels."
    words = [arguments.model, arguments.log, *labels, *as_flags(arguments.settings), "--save", arguments.model]
    words += ["--whole-histories"] * arguments.whole_histories
    return f": {shlex.join(['paperkit', 'predict', *words, '--out', _beside(arguments.out)])}"


def _beside(out: str) -> str:
    """`predict` does not replace the file that `daily` writes."""
    return str(Path(out).with_stem(f"{Path(out).stem}-learnt"))


def _check(title: str, check: Callable[[], ageing.Finding]) -> bool:
    """An alarm goes to stderr, which is what cron mails."""
    try:
        finding = check()
    except Unsupported as reason:
        finding = ageing.Finding(False, f"not checked: {reason}")
    text = f"{title}: {finding.text}"
    if finding.has_aged:
        notify(text)
    else:
        print(printable(text))
    return finding.has_aged


def _only(parent: Path, key: str) -> Path:
    """The folder for this key. Those of earlier predictors or code are deleted."""
    for other in (path for path in parent.glob("*") if path.name != key):
        shutil.rmtree(other)
    return parent / key
