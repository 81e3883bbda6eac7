"""One compile from end to end, and the worker process that runs it. All of it loads MLIR."""
