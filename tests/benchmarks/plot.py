"""The benchmark's figure."""

import matplotlib.pyplot as plt
import seaborn as sns

from paperkit.report.theme import COLOURS, use_theme


def plot(results, path):
    use_theme()
    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.4), width_ratios=(3, 2))
    ratios = results[~results["case"].str.startswith(("tokens-", "scale-", "sdpa"))].reset_index()
    left.barh(ratios.index, ratios["speedup"] - 1, left=1, label="Measured")
    left.set_yticks(ratios.index, [f"{row.case}: {row.speedup:.1f}×" for row in ratios.itertuples()])
    left.scatter(ratios["target"], ratios.index, marker="|", s=260, color=COLOURS[1], zorder=3, label="Target")
    left.set_xlim(min([1, *ratios["speedup"]]), max([100, *ratios["speedup"]]))  # a log scale needs them without bars
    left.set(xscale="log", xlabel="Times faster than the reference, at equal precision", title="(a) Speed-up")
    left.set_xticks(ticks := [1, 2, 5, 10, 20, 50, 100], ticks)
    left.invert_yaxis()
    left.legend(loc="upper right")

    by_length = results[results["case"].str.startswith("tokens-")]
    lengths = by_length["case"].str.removeprefix("tokens-").astype(int)
    for column, label, marker in (("reference_s", "Stock Longformer", "s"), ("ours_s", "paperkit", "o")):
        colour = COLOURS[0 if column == "ours_s" else 6]
        per_token = 1e6 * by_length[column] / by_length["tokens"]
        sns.lineplot(x=lengths, y=per_token, marker=marker, color=colour, label=label, ax=right)
    right.set(xscale="log", xlabel="Tokens in a block", ylabel="Microseconds a token", ylim=(0, None))
    right.set(title="(b) One step of player2vec-small")
    right.set_xticks(lengths, [f"{length:,}" for length in lengths])
    right.minorticks_off()
    figure.savefig(path, dpi=150)
    plt.close(figure)
