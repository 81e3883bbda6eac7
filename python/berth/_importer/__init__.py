"""ONNX to tensors: `load_model` reads and checks a model, and `import_model` builds a variant."""

from . import ops  # noqa: F401 (registers the importers)
from .function import Imported, import_model
from .model import Model, load_model

__all__ = ["Imported", "Model", "import_model", "load_model"]
