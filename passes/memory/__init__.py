"""Passes on the `berth` dialect that decide where data lives. Private: run them by name."""
