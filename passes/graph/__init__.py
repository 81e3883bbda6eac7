"""Passes on tensors, up to `bufferize`. Private: run them by name."""
