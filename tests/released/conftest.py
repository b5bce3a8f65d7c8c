import shutil

import pytest

import paperkit as pk
from paperkit.training.runs import Run
from tests.released.stored import HERE


@pytest.fixture(scope="session", params=["format-1"])
def saved(request, tmp_path_factory):
    shutil.unpack_archive(HERE / f"{request.param}.tar.xz", folder := tmp_path_factory.mktemp("saved"), filter="data")
    return folder


@pytest.fixture(scope="session")
def objects(saved):
    predictor = pk.load(saved / "predictors/observe")
    return {
        "model": predictor.model,
        "predictor": predictor,
        "log": pk.read_events(saved / "events.parquet"),
        "run": Run,
    }
