"""Passes that turn kernels into code for a target. Private: run them by name."""
