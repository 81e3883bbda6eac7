"""The algorithms behind `berth.packing`."""
