"""The `berth` and `berth-opt` commands. Private: use them from a shell."""
