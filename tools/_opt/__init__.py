"""The parts of `berth-opt`."""
