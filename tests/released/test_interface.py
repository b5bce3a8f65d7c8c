"""A program that follows the release's docs keeps working. A break needs its upgrade step in the changelog."""

import ast
import inspect
import json
import re

import pytest

from tests import documented
from tests.released.interface import RECORD, parameters, words

RELEASED = json.loads(RECORD.read_text())
UPGRADES = re.findall(
    r"\*\*Upgrade:\*\*(.*?)(?=\n[-#\n]|\Z)", (documented.ROOT / "CHANGELOG.md").read_text(), re.DOTALL
)
BROKEN = {word for step in UPGRADES for word in re.findall(r"`([^`]+)`", step)}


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


def test_the_released_python_names_take_the_same_arguments(objects):
    kept = {name: then for name, then in RELEASED["python"].items() if name not in BROKEN}
    now = {name: parameters(documented.resolve(name, objects)[1]) for name in kept}
    assert {name: now[name] for name, then in kept.items() if not accepts(now[name], then)} == {}


@pytest.mark.parametrize("kind", RELEASED["words"])
def test_the_released_commands_settings_and_artifacts_are_there(kind):
    assert set(RELEASED["words"][kind].split()) - set(words()[kind].split()) - BROKEN == set()


def test_every_name_in_the_docs_imports_and_takes_the_arguments_shown(objects):
    names = documented.names()
    assert len(names) > 60
    for name in names:
        _, thing = documented.resolve(name, objects)
        if name.endswith(")"):
            call, signature = ast.parse(re.sub(r"=(?=[,)])", "=0", name)).body[0].value, inspect.signature(thing)
            named = {keyword.arg for keyword in call.keywords if keyword.arg}
            assert named <= set(signature.parameters) and len(call.args) <= len(signature.parameters), name
