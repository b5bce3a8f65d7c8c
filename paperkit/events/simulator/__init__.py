"""A simulated casual mobile game (docs/simulator.md)."""

from paperkit.events.simulator.settings import Simulation
from paperkit.events.simulator.writing import simulate, simulated_log, simulated_truth

__all__ = ["Simulation", "simulate", "simulated_log", "simulated_truth"]
