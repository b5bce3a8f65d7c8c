import itertools

import pytest

from paperkit import read_events


@pytest.fixture(scope="session")
def save(tmp_path_factory):
    """Writes content, or several files by name, to a new folder. Returns the one file, or the folder."""
    top, count = tmp_path_factory.mktemp("logs"), itertools.count()

    def write(content, name="log.csv"):
        folder = top / str(next(count))
        files = content if isinstance(content, dict) else {name: content}
        for inner, text in files.items():
            (folder / inner).parent.mkdir(parents=True, exist_ok=True)
            (folder / inner).write_bytes(text if isinstance(text, bytes) else text.encode())
        return folder if len(files) > 1 else folder / next(iter(files))

    return write


@pytest.fixture(scope="session")
def read(save):
    """Reads it back, and holds every reading to the rule that no row goes uncounted."""

    def run(content, name="log.csv", **settings):
        log = read_events(save(content, name), **settings)
        assert log.report["rows"] == log.scan().collect().height + sum(log.report["dropped"].values())
        return log

    return run


@pytest.fixture(scope="session")
def rows():
    return lambda log: log.scan().collect().sort("row")
