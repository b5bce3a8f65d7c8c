"""`paperkit daily`: score a growing folder of files, and say whether the predictor has aged."""

import atexit
import gc
import shutil
from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from filelock import FileLock

from paperkit import store
from paperkit.commands.logs import read
from paperkit.commands.models import check_output, write_players
from paperkit.errors import PaperkitError, Unsupported, counted, notify, printable
from paperkit.events.growing import GrowingFolder
from paperkit.events.moments import format_moment
from paperkit.players import ageing
from paperkit.players.daily import PlayerCache, explained, segmented
from paperkit.players.folders import opened
from paperkit.players.model import load
from paperkit.players.prediction.learners import call_boosters
from paperkit.players.predictor import Predictor

AGED = 3  # the exit status with --strict


def daily(arguments: Namespace) -> int:
    """One job a predictor's folder and a log. A second run of it waits for the first."""
    check_output(arguments)
    atexit.register(gc.freeze)  # Python's last collection, over all of torch, takes over a second
    places = (str(Path(name).expanduser().resolve()) for name in (arguments.model, arguments.log))
    folder = store.home() / "cache/daily" / store.digest(*places)
    with store.writing(folder), FileLock(folder.with_name(f".{folder.name}.lock")):
        has_aged = _run(arguments, folder)
    return AGED if has_aged and arguments.strict else 0


def _run(arguments: Namespace, folder: Path) -> bool:
    if not isinstance(predictor := load(arguments.model), Predictor):
        raise PaperkitError(
            f"{arguments.model} is a model, and has not learnt what to predict. Name a folder that predict --save has "
            "written, and give the model as --segments-from."
        )
    source = arguments.segments_from or arguments.model
    model = load(source) if arguments.segments_from else predictor
    model = model.model if isinstance(model, Predictor) else model
    sources = sorted(path for path in Path(__file__).parents[1].rglob("*") if path.suffix in (".py", ".toml"))
    code = store.digest(store.file_digest(sources), store.versions())
    growing, state = GrowingFolder(_only(folder / "files", code)), predictor._state
    with ThreadPoolExecutor(1) as pool:
        # Their process takes a second to start.
        pool.submit(call_boosters, "contributions", [], np.zeros((0, 0)), np.zeros(0, int))
        log = read(arguments, predictor.model._fitted.schema, growing)
    conformed = predictor.model._conformed(log)
    print(f"Read {counted(len(growing.new), 'new file')}. The log ends at {format_moment(conformed.end())}.")

    own, segments = (store.file_digest([opened(name) / "entry.json"]) for name in (arguments.model, source))
    cache = PlayerCache(_only(folder / "players", store.digest(own, segments, code)))
    with ThreadPoolExecutor(1) as pool:  # much of scoring uses one core
        drift = pool.submit(ageing.input_drift, state, conformed)
        scores = explained(predictor, conformed, cache, whole_histories=arguments.whole_histories)
    if model._fitted.schema != predictor.model._fitted.schema:  # it may read the files in another way
        log = read(arguments, model._fitted.schema, growing)
    members = segmented(model, log, cache, arguments.whole_histories)
    table = scores.assign(segment=members["segment"], segment_name=members["name"])
    print(f"Scored {counted(cache.computed['scores'], 'player')}. The others' scores cannot have changed.")
    write_players([conformed.own_ids(table)], arguments.out)
    cache.save()
    growing.prune()

    def calibration() -> ageing.Finding:
        if arguments.labels:
            return ageing.calibration(state, ageing.given_labels(state, conformed, arguments.labels))
        return ageing.calibration(state, ageing.due_labels(state, conformed, scores, _only(folder / "scores", own)))

    found = [_check("Calibration", calibration), _check("Drift", drift.result)]
    if any(found):
        notify("The predictor has aged. Learn it again from the log as it stands, with paperkit predict --save.")
    return any(found)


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
