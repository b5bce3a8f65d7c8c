import subprocess
import sys

CODE = """
import sys
import numpy as np
from paperkit.players.prediction import boosters

x = np.random.default_rng(0).normal(size=(200, 3))
y, folds = (x[:, 0] > 0).astype(int), np.arange(200) % 5
held_out = boosters.outputs(boosters.fit_folds(x, y, folds, 2, 0), x)[folds, np.arange(200), 0]
assert ((held_out > 0) == y).mean() > 0.95 and "torch" not in sys.modules
"""


def test_trees_learn_in_threads_and_print_nothing():
    finished = subprocess.run([sys.executable, "-c", CODE], capture_output=True, text=True)
    assert (finished.returncode, finished.stdout, finished.stderr) == (0, "", "")
