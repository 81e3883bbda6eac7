"""The compiler as a client sees it: the cache, and requests to workers. None of it loads MLIR."""
