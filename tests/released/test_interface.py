"""A program that follows the release's docs keeps working. A break needs its upgrade step in the changelog."""

import ast
import inspect
import re

import pytest

from tests import documented
from tests.released.interface import RELEASES, parameters, words

# The names of a release that have gone, or that take other arguments.
BROKEN = {
    "paperkit.players.questions.churn_question",
    "paperkit.players.questions.earlier_and_later",
    "paperkit.players.questions.retention_curve",
    "paperkit.players.rivals",
    "paperkit.players.rivals.probe",
    "paperkit.training.engagement.build_network",
    "paperkit.training.networks.build_task",
    "paperkit.training.spec.Pretraining",
}


def accepts(now, then):
    """Whether every call that fits the parameters `then` also fits those of `now`."""
    (ours, _, _), (theirs, _, _) = (side.replace("=", "").partition("*") for side in (now, then))
    required, was_required = ({word for word in side.split() if word[-1] not in "=*"} for side in (now, then))
    has_all = set(now.replace("=", "").split()) >= set(then.replace("=", "").split()) - {"*"}
    return has_all and required <= was_required and ours.split()[: len(theirs.split())] == theirs.split()


@pytest.mark.parametrize(
    ("now", "fits"),
    [("a b= d= * c= e=", True), ("a= b= c=", True), ("a * b= c=", False), ("a b * c=", False), ("a b=", False)],
)
def test_parameters_may_be_added_and_not_moved_or_removed(now, fits):
    assert accepts(now, "a b= * c=") == fits


def is_kept(name, then, objects):
    try:
        return accepts(parameters(documented.resolve(name, objects)[1]), then)
    except (ImportError, AttributeError):
        return False


def test_the_released_python_names_take_the_same_arguments_but_for_the_listed_breaks(objects):
    names = (pair for release in RELEASES.values() for pair in release["python"].items())
    assert {name for name, then in names if not is_kept(name, then, objects)} == BROKEN


def test_each_break_has_its_upgrade_step():
    changelog = (documented.ROOT / "CHANGELOG.md").read_text()
    steps = " ".join(re.findall(r"\*\*Upgrade:\*\*(.*?)(?=\n[-#\n]|\Z)", changelog, re.DOTALL))
    assert [name for name in BROKEN if f"`{name}`" not in steps] == []


@pytest.mark.parametrize("release", RELEASES)
def test_the_released_commands_settings_and_artifacts_are_there(release):
    now = words()
    gone = {kind: set(then.split()) - set(now[kind].split()) for kind, then in RELEASES[release]["words"].items()}
    assert {kind: names for kind, names in gone.items() if names} == {}


def test_every_name_in_the_docs_imports_and_takes_the_arguments_shown(objects):
    names = documented.names()
    assert len(names) > 60
    for name in names:
        _, thing = documented.resolve(name, objects)
        if name.endswith(")"):
            call, signature = ast.parse(re.sub(r"=(?=[,)])", "=0", name)).body[0].value, inspect.signature(thing)
            named = {keyword.arg for keyword in call.keywords if keyword.arg}
            assert named <= set(signature.parameters) and len(call.args) <= len(signature.parameters), name
