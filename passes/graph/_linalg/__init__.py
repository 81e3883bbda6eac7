"""The parts of `import-linalg`. Importing the package registers a rule for each op it takes."""

from . import control, index_arithmetic, scalars, slices, softmax, structured, tensors  # noqa: F401
