"""The `gpu` profile in brief: how long its tables' steps take, and whether its smallest models score as they did."""

from paperkit.analysis.metrics import final_metrics
from paperkit.events.simulator import simulated_log
from paperkit.papers.profiles import GPU, SMOKE
from paperkit.papers.structformer import TASKS
from paperkit.runtime.timing import seconds_for_one
from paperkit.training.runs import train_all
from tests.benchmarks.gpu_steps import started

# The metric, its value, and what we allow a seed. The values are from one seed of 213c9a1 on an H100, with no graph.
# player2vec-small's is from a prototype of the graph instead, which had its windows of 4 and 512.
EARLIER = {
    "player2vec-small": ("cross_entropy", 0.293, 0.015),
    "MLP-Small": ("accuracy", 0.724, 0.006),
    "Structformer-Tiny": ("accuracy", 0.737, 0.006),
    "Structformer-Small": ("accuracy", 0.749, 0.006),
}


def specs(on_gpu, paper):
    """The networks of a paper's tables. The first call simulates and tokenizes its log."""
    recipe = getattr(GPU if on_gpu else SMOKE, paper)
    data = recipe.prepare(simulated_log(recipe.population))
    found = recipe.specs(data) if paper == "player2vec" else [s for task in TASKS for s in recipe.specs(data, task)]
    return [spec for spec in found if spec.is_network]


def minutes(text, sessions, step_ms):
    """Of all these runs' steps, one after another. `step_ms` has player2vec's, with the wide window in every layer."""
    found = {spec.name: step_ms[spec.name] for spec in text}
    for spec in sessions:
        if spec.name not in found:
            found[spec.name] = 1000 * seconds_for_one(started(spec)[1], 32)
    return sum(spec.optimisation.most_steps * found[spec.name] for spec in text + sessions) / 60_000


def scores(specs):
    """Each model's score with its first seed and task, and whether that is near its earlier one."""
    runs = train_all(next(spec for spec in specs if spec.name == name) for name in EARLIER)
    for run, (name, (metric, earlier, allowed)) in zip(runs, EARLIER.items(), strict=True):
        score = final_metrics([run])[metric].item()
        yield f"{name} {metric} {score:.3f} (earlier {earlier})", abs(score - earlier) <= allowed
