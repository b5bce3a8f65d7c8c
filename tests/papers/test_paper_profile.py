from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch

from paperkit import store
from paperkit.models.configs import Features
from paperkit.models.longformer import Longformer
from paperkit.papers.profiles import PROFILES
from paperkit.runtime.memory import checkpointed, wrapping
from paperkit.training.loop import Loop
from paperkit.training.networks import build_task

TEXT, STRUCTURED = PROFILES["paper"].player2vec, PROFILES["paper"].structformer
CPU = torch.device("cpu")


def count(model):
    return sum(weight.numel() for weight in model.parameters())


def test_player2vec_parameter_counts():
    with torch.device("meta"):
        counts = [count(Longformer.build(shape, vocabulary=13_500)) for shape in TEXT.sizes.values()]
    assert counts == [2_385_724, 19_442_748, 120_439_740]


def test_structformer_parameter_counts():
    features = Features(rows=2_620_000 // 32, slots=(1,) * 13, numbers=4)  # m = 420
    with torch.device("meta"):
        counts = [count(shape.build(features, outputs=2)) / 1e6 for shape in STRUCTURED.networks.values()]
    assert counts == pytest.approx([3.01, 3.26, 3.53, 3.09, 4.33, 7.30, 19.91, 36.72], abs=0.006)


@pytest.mark.parametrize(("shapes", "name"), [(TEXT.sizes, "player2vec"), (STRUCTURED.networks, "structformer")])
def test_the_shapes_are_the_printed_ones(shapes, name):
    printed = pd.read_csv(store.study_root() / f"data/published/{name}_table1.csv", index_col="model")
    assert list(shapes) == list(printed.index)
    for model, row in printed.drop(columns="parameters").iterrows():
        for setting, value in row.dropna().items():
            assert (str(shapes[model]) if setting == "neurons" else getattr(shapes[model], setting)) == value


def test_the_recipes_are_the_printed_ones():
    text, structured = TEXT.optimisation, STRUCTURED.optimisation
    assert (text.rate, text.decay, text.batch, text.accumulation, text.epochs) == (2e-5, 0.01, 4, 4, 100)
    assert (text.schedule, text.precision, len(TEXT.seeds), TEXT.validation) == ("constant", "fp16", 5, 0.33)
    assert (structured.rate, structured.decay, structured.batch, structured.lowest_rate) == (1e-4, 0, 128, 1e-6)
    assert (structured.schedule, len(STRUCTURED.seeds), STRUCTURED.validation) == ("plateau", 3, 0.1)
    assert structured.steps(2_700_000) == pytest.approx(500_000, rel=0.02)
    assert [(p.players, p.days, p.players * p.sessions) for p in (TEXT.population, STRUCTURED.population)] == [
        (10_000, 15, 125_000),
        (1_000_000, 30, 3_000_000),
    ]
    assert not any((s.warmup, s.cooldown, s.most_steps) != (0, 0, None) for s in (text, structured))
    assert TEXT.most_events is STRUCTURED.most_events is TEXT.scored is STRUCTURED.scored is None


@pytest.mark.parametrize(
    "model", [*list(TEXT.sizes)[:-1], pytest.param(TEXT.largest, marks=pytest.mark.slow), *STRUCTURED.networks]
)
def test_an_optimiser_step_through_the_paper_recipe(log, model):
    if model in TEXT.sizes:
        spec = TEXT.spec(TEXT.prepare(log), model, seed=0)
    else:
        sessions = STRUCTURED.prepare(log)
        spec = STRUCTURED.spec(sessions, STRUCTURED.objective(sessions, "multiclass"), model, seed=0)
    task, settings = build_task(spec, CPU), spec.optimisation
    lengths = task.blocks.lengths if model in TEXT.sizes else task.lengths[task.splits["fit"]]
    shortest = np.argsort(lengths)[: settings.batch * settings.accumulation]  # a whole step, but a quick one
    before = [weight.detach().clone() for weight in task.model.parameters()]
    loop = Loop(task, settings, CPU, torch.float32)
    loss = loop.step(loop.micro_batches(shortest, epoch=0))
    moves = [(new - old).abs().max().item() for new, old in zip(task.model.parameters(), before, strict=True)]
    assert torch.isfinite(loss)
    assert np.median(moves) == pytest.approx(settings.rate, rel=0.05)  # Adam's first step is its rate


@pytest.mark.parametrize("profile", PROFILES.values(), ids=PROFILES)
def test_every_profile_keeps_the_models_and_their_depth_order(profile):
    depths = [shape.layers for shape in profile.player2vec.sizes.values()]
    assert list(profile.player2vec.sizes) == list(TEXT.sizes)
    assert depths == sorted(set(depths))
    assert {name: getattr(shape, "layers", 0) for name, shape in profile.structformer.networks.items()} == {
        name: getattr(shape, "layers", 0) for name, shape in STRUCTURED.networks.items()
    }


def test_the_gpu_profile_has_the_papers_parameter_counts():
    gpu, features = PROFILES["gpu"], Features(rows=1000, slots=(1,) * 13, numbers=4)
    for ours, theirs in ((gpu.player2vec.sizes, TEXT.sizes), (gpu.structformer.networks, STRUCTURED.networks)):
        for name, shape in theirs.items():
            plain = {key: False for key in ("mimetic", "sinusoidal") if hasattr(shape, key)}  # these only set values
            with torch.device("meta"):
                assert count(replace(ours[name], **plain).build(features, 1000)) == count(shape.build(features, 1000))


def test_the_largest_step_of_the_gpu_profile_fits_a_t4():
    """Twice the usual tokens, with gradient checkpointing. Kept in fp32 here, so fp16 needs less."""
    recipe, kept = PROFILES["gpu"].player2vec, []
    shape = replace(recipe.sizes[recipe.largest], mimetic=False)
    lengths = np.full(2 * recipe.step_tokens // shape.block, shape.block)
    with torch.device("meta"):
        model, ids = Longformer.build(shape, vocabulary=13_500), torch.zeros(lengths.sum(), dtype=torch.long)
    masked = np.arange(1, lengths.sum(), 7)
    for recomputed in ([], [*model.layers]):
        sizes = {}
        noting = torch.autograd.graph.saved_tensors_hooks(partial(note_size, sizes), lambda _: None)
        with noting, wrapping(recomputed, checkpointed):
            model(ids, lengths, masked).log_softmax(dim=1)
        kept.append(sum(storage.nbytes() for storage in sizes.values()))
    one_layer, weights = kept[0] / shape.layers, 4 * 4 * count(model)  # with gradients and two moments
    assert weights + kept[1] + 2 * one_layer < 14e9


def note_size(sizes, tensor):
    storage = tensor.untyped_storage()
    sizes[id(storage)] = storage


def test_cuts_over_players_lie_below_cuts_over_sessions(sessions):
    assert replace(STRUCTURED, weighting="players").cuts(sessions, "binary") < STRUCTURED.cuts(sessions, "binary")
