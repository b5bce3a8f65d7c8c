import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from paperkit import PaperkitError, store


def writer(calls, text="whole"):
    def build(folder):
        calls.append(folder)
        (folder / "a.txt").write_text(text)

    return build


def test_an_entry_is_built_once_however_many_ask():
    calls = []
    with ThreadPoolExecutor(4) as pool:
        folders = set(pool.map(lambda _: store.entry("cache/once", writer(calls)), range(4)))
    assert len(calls) == len(folders) == 1


def test_a_failed_build_leaves_nothing():
    def build(folder):
        (folder / "a.txt").write_text("half")
        raise RuntimeError

    with pytest.raises(RuntimeError):
        store.entry("cache/failed", build)
    assert not [path for path in (store.home() / "cache").glob("*failed*") if path.is_dir()]


def test_a_truncated_entry_is_rebuilt():
    (store.entry("cache/cut", writer([])) / "a.txt").write_text("wh")
    assert (store.entry("cache/cut", writer([])) / "a.txt").read_text() == "whole"


def test_a_fingerprint_follows_content_alone():
    for name, text in (("one", "x"), ("two", "x"), ("three", "y")):
        store.entry(f"cache/{name}", writer([], text))
    assert store.fingerprint("cache/one") == store.fingerprint("cache/two") != store.fingerprint("cache/three")


def test_a_newer_format_is_refused_by_name(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format": store.FORMAT + 1}))
    with pytest.raises(PaperkitError, match=r"run\.json has format 2.*Upgrade"):
        store.read_json(tmp_path / "run.json")


def test_the_home_is_the_study_or_else_the_users_cache(monkeypatch, tmp_path):
    monkeypatch.delenv("PAPERKIT_HOME")
    root = store.study_root()
    monkeypatch.chdir(root / "notebooks")
    assert store.home() == root / "data"
    monkeypatch.chdir(tmp_path)
    assert store.home().name == "paperkit"
