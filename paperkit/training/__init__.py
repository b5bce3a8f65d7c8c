"""Specs to finished runs: the one gradient loop, objectives, batching and devices."""
