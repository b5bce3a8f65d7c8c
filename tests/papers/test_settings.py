import re
from dataclasses import replace

import numpy as np
import pytest

from paperkit import PaperkitError
from paperkit.papers.profiles import LAPTOP, PROFILES, SMOKE
from paperkit.papers.settings import differences, in_words, load_profile, with_settings
from tests.documented import blocks

SMALL = "structformer.networks.Structformer-Small"


def test_the_documented_file_changes_what_it_names_and_nothing_else(save):
    profile = load_profile(save(blocks("toml")["extending.md-0"], "mine.toml"))
    found = differences(LAPTOP, profile)
    assert found.pop("structformer.networks.Deep") == replace(
        LAPTOP.structformer.networks["Structformer-Small"], layers=6
    )
    assert (profile.name, found) == (
        "mine",
        {
            "player2vec.optimisation.epochs": None,  # or the profile's own limit would cut the user's short
            "player2vec.optimisation.most_steps": 6000,
            "player2vec.sizes.player2vec-small.width": 64,
            "structformer.seeds": (0, 1, 2, 3, 4),
            "structformer.networks.Structformer-XLarge": False,
        },
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_reads_however_it_was_saved(save, encoding):
    path = save('base = "smoke"\r\n[structformer.optimisation]\r\nrate = 1\r\n'.encode(encoding), "mine.toml")
    assert in_words(load_profile(path)) == "mine (smoke with structformer.optimisation.rate = 1.0)"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "[player2vec.optimisation]\nmost_step = 6",
            "no setting 'most_step' in player2vec.optimisation. Did you mean 'most_steps'",
        ),
        ("[player2vec.optimization]\nrate = 0.1", "Did you mean 'optimisation'"),
        (f"{SMALL}.learning_rate = 0.1", "that of one model is rates.<model>"),
        ('name = "laptop"', "no setting 'name'"),
        ('base = "huge"', "The base of mine.toml must be one of"),
        ("base = [1]", "The base of mine.toml must be one of"),
        ("[structformer.networks.Structformer-Smal]\nwidth = 8", "Did you mean 'Structformer-Small'"),
        ("[structformer.networks.New]\n", "no model 'New'"),
        ("[structformer.rates]\nMLP = 0.1", "no model 'MLP' in structformer.rates"),
        ('structformer.regressors = ["Trees"]', "no model 'Trees'"),
        ('structformer.optimisation.rate = "fast"', "structformer.optimisation.rate should be a valid number"),
        ("structformer.optimisation.rate = -1", "must be at least 0"),
        ("structformer.optimisation.rate = nan", "structformer.optimisation.rate"),
        ("structformer.optimisation.batch = 0", "must be at least 1"),
        ("structformer.optimisation.batch = 2024-01-01", "cannot be"),
        ('structformer.optimisation.optimiser = "sgd"', "'adamw' or 'muon'"),
        ("structformer.optimisation = 3", "takes a table of settings"),
        ("structformer.validation = 1", "below 1"),
        ("structformer.seeds = []", "at least one item"),
        ("structformer.seeds = [1, 1]", "no seed twice"),
        (f"{SMALL}.width = 33", "multiple of the number of heads, and they are 33 and 2"),
        ("player2vec.sizes.player2vec-small.windows = [3]", "windows must be even"),
        ("[player2vec", "not valid TOML"),
    ],
)
def test_a_mistake_is_refused_by_name(save, text, message):
    with pytest.raises(PaperkitError, match=re.escape(message)):
        load_profile(save(text, "mine.toml"))


def test_paths_and_tables_mean_the_same():
    nested = {"structformer": {"optimisation": {"rate": 0.5, "most_steps": "none"}, "seeds": [3]}}
    flat = {"structformer.optimisation.rate": np.float32(0.5), "structformer.optimisation.most_steps": None}
    assert with_settings(SMOKE, nested) == with_settings(SMOKE, flat | {"structformer.seeds": (3,)}) != SMOKE


def test_a_rate_that_the_user_sets_is_a_change_even_at_the_same_value(sessions):
    profile = with_settings(SMOKE, {"structformer.optimisation.rate": float(SMOKE.structformer.optimisation.rate)})
    assert list(differences(SMOKE, profile)) == ["structformer.optimisation.rate"]
    rates = {spec.optimisation.rate for spec in profile.structformer.specs(sessions, "binary") if spec.is_network}
    assert rates == {SMOKE.structformer.optimisation.rate}


def test_the_largest_size_stays_last_and_a_removed_model_leaves_every_task():
    changes = {"player2vec.sizes.player2vec-small.width": 256, "structformer.networks.MLP-Small": False}
    profile = with_settings(SMOKE, changes)
    assert profile.player2vec.largest == "player2vec-small"
    assert profile.structformer.models("regression") == ["LightGBM", "Structformer-Small"]


@pytest.mark.parametrize("name", PROFILES)
def test_a_built_in_profile_is_its_own_base(name):
    assert in_words(PROFILES[name]) == name
