"""The papers' training. `loop` has the optimiser step, and `masked_lm` and `engagement` have the losses.

`spec` describes a run, and `runs` trains it or finds it in the store.
"""
