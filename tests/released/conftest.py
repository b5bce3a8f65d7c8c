import shutil
from functools import cache

import pytest

import paperkit as pk
from paperkit.training.runs import Run
from tests.released.stored import HERE


@pytest.fixture(scope="session")
def unpacked(tmp_path_factory):
    @cache
    def unpack(name):
        shutil.unpack_archive(HERE / f"{name}.tar.xz", folder := tmp_path_factory.mktemp(name), filter="data")
        return folder

    return unpack


@pytest.fixture(scope="session", params=["format-1", "format-2"])
def stored(request, unpacked):
    return unpacked(request.param)


@pytest.fixture(scope="session")
def saved(unpacked):
    return unpacked("format-1")


@pytest.fixture(scope="session")
def objects(saved):
    predictor = pk.load(saved / "predictors/observe")
    return {
        "model": predictor.model,
        "predictor": predictor,
        "log": pk.read_events(saved / "events.parquet"),
        "run": Run,
    }
