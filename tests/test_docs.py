"""The docs against the code. test_manual.py runs their examples."""

import pkgutil
import re
import shlex
import tomllib

import pytest

import paperkit as pk
from paperkit import cli
from paperkit.report.manifest import read_manifest
from paperkit.report.quotes import Quotes
from tests import documented
from tests.documented import PAGES, ROOT
from tests.test_notebooks import NUMBERED

REFERENCE = PAGES[ROOT / "docs/reference.md"]
each_page = pytest.mark.parametrize("page", sorted(PAGES), ids=lambda path: str(path.relative_to(ROOT)))


def anchors(text):
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in re.findall(r"^#+ (.*)", text, re.M)}


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = (page.parent / target).resolve() if target else page
        assert path.exists() and (not anchor or anchor in anchors(PAGES[path])), f"{target}#{anchor}"


@each_page
def test_quoted_numbers_are_the_published_ones(page):
    assert Quotes(ROOT / "figures/published").filled(PAGES[page]) == PAGES[page], "run make publish"
    assert not re.search(r"(?m)^(?:- |\d\. | *)<!--[^\n]*?-->.", PAGES[page])  # Markdown takes such a line for HTML


def test_the_fields_own_terms_can_be_searched_for():
    manual = " ".join(" ".join(text.lower().split()) for page, text in PAGES.items() if page.parent.name == "docs")
    terms = ("learning rate", "weight decay", "sliding window", "cross-validation", "stacking")
    assert [term for term in terms if term not in manual] == []


def test_named_source_files_exist():
    names = {name for text in PAGES.values() for name in re.findall(r"`(\w+/[\w/]+\.(?:py|toml))`", text)}
    assert len(names) > 10
    assert [name for name in names if not (ROOT / name).exists() and not (ROOT / "paperkit" / name).exists()] == []


def test_every_command_shown_is_accepted():
    text, makefile = "\n".join(PAGES.values()), (ROOT / "Makefile").read_text()
    lines = re.findall(
        r"^ *(?:\.venv/bin/)?(paperkit|make) (.*)", "".join(re.findall(r"```sh(.*?)```", text, re.S)), re.M
    )
    assert len(lines) > 15
    for program, line in lines:
        words = shlex.split(line, comments=True)
        if program == "paperkit":
            cli._parser().parse_args(words)
        else:
            assert f'"make {words[0]} ' in makefile, line
            assert all(f" {word.partition('=')[0]}=" in makefile for word in words[1:]), line


def test_the_reference_has_each_command_with_its_flags():
    (commands,) = (action.choices for action in cli._parser()._actions if action.dest == "command")
    rows = dict(re.findall(r"^\| `paperkit (\w+)(.*)", REFERENCE, re.M))
    assert rows.keys() == commands.keys()
    for name, command in commands.items():
        own = (action for action in command._actions if action.dest not in ("help", *cli._READING))
        assert set(re.findall(r"--[\w-]+", rows[name])) == {flag for action in own for flag in action.option_strings}


def test_the_reference_has_each_public_name_with_its_arguments():
    rows = dict(re.findall(r"^\| `pk\.(\w+)\(?([^`)]*)", REFERENCE, re.M))
    assert rows.keys() == set(pk.__all__)
    for name, arguments in rows.items():
        if arguments and "**" not in arguments:
            assert f"({arguments})" == documented.signature(getattr(pk, name))


def test_the_research_interface_has_true_signatures_and_all_that_the_notebooks_use():
    listed = documented.research()
    for name, shown in listed.items():
        assert not shown or shown == documented.signature(pkgutil.resolve_name(name)), name
    used = set().union(*(documented.used(path.read_text("utf-8")) for path in ROOT.glob("notebooks/*.py")))
    assert len(used) > 80 and used - listed.keys() == set()


def test_the_map_names_the_notebook_of_each_numbered_result():
    manifest, rows = (
        read_manifest(ROOT / "figures/published/simulated-laptop"),
        PAGES[ROOT / "docs/results.md"].splitlines(),
    )
    for name in NUMBERED:
        (row,) = (row for row in rows if f"`{name}`" in row)
        assert f"`{manifest[name]['notebook']}`" in row


def test_the_citation_has_this_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert f"\nversion: {version}\n" in (ROOT / "CITATION.cff").read_text()
