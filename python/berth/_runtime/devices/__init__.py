"""One module per device, each with `open_device(ordinal)`."""
