"""The weights of IR in a file: `--dump-ir` writes them, and a compile of such a file reads them."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from mlir import ir

from .._ir import ops
from .._ir.layout import Layout
from .._ir.types import dtype_name, shape_of
from .._ir.weights import WEIGHTS, read_elements
from .._runtime.dtypes import numpy_dtype
from .._weights import WeightStore, joined_key, stored_keys
from ..passes._support import PassError

_FOLDER = "weights"


def write_weights(module: ir.Operation, store: WeightStore, beside: Path) -> None:
    """The module says where they are, so that it still runs once it has moved."""
    folder = beside.absolute() / _FOLDER
    for key in _keys(module):
        folder.mkdir(parents=True, exist_ok=True)
        array = store.array(key)
        np.save(folder / f"{key}.npy", array.view(f"u{array.itemsize}"))
        module.attributes[WEIGHTS] = ir.StringAttr.get(str(folder))


def find_weight_files(module: ir.Operation, path: Path | None) -> dict[str, Path]:
    """By their keys: beside the module's own file, or else where the module says."""
    folders = [path.parent / _FOLDER] if path else []
    if WEIGHTS in module.attributes and isinstance(module.attributes[WEIGHTS], ir.StringAttr):
        folders.append(Path(module.attributes[WEIGHTS].value))
    files = (
        (key, folder / f"{key}.npy")
        for key in _keys(module)
        if re.fullmatch(r"\w{1,100}", key)
        for folder in reversed(folders)
    )
    return {key: file for key, file in files if file.is_file()}


def load_weights(
    module: ir.Operation, known: Mapping[str, Path | np.ndarray], store: WeightStore
) -> None:
    """Keys each weight by its content, whatever the file called it: the cache relies on that."""
    embedded = module.attributes.get(WEIGHTS)
    entries = (
        {each.name: each.attr for each in embedded} if isinstance(embedded, ir.DictAttr) else {}
    )
    keys: dict[tuple[str, ir.Type], str] = {}
    for op in _weight_ops(module):
        names, element = stored_keys(op.source.value), op.result.type.element_type
        for name in (name for name in names if (name, element) not in keys):
            keys[name, element] = store.add(_elements(op, name, entries.get(name, known.get(name))))
        parts = [keys[name, element] for name in names]
        op.source = ir.StringAttr.get(joined_key(parts))
        _check_bounds(op, sum(store.array(key).size for key in parts))
    if embedded is not None:
        del module.attributes[WEIGHTS]


def _elements(
    op: ops.WeightOp, name: str, found: ir.Attribute | Path | np.ndarray | None
) -> np.ndarray:
    if found is None:
        raise PassError(
            op,
            f"has no bytes: they are neither in the module's {WEIGHTS} nor in "
            f"{_FOLDER}/{name}.npy, where --dump-ir writes them",
        )
    try:
        dtype = numpy_dtype(dtype_name(op.result.type.element_type))
        if isinstance(found, Path):
            found = np.load(found, mmap_mode="r", allow_pickle=False)
        array = found if isinstance(found, np.ndarray) else read_elements(found)
    except Exception as error:  # a damaged header fails in Python's own parser, in any way
        raise PassError(op, f"has bytes that can't be read: {error}") from None
    if array.itemsize != dtype.itemsize:
        raise PassError(op, f"is of {dtype}, but its stored elements take {array.itemsize} bytes")
    return array.view(dtype)


def _check_bounds(op: ops.WeightOp, count: int) -> None:
    shape, start = shape_of(op.result), 0 if op.start is None else op.start.value
    layout = Layout.dense(shape) if op.strides is None else Layout(shape, tuple(op.strides))
    if min((start, *layout.strides)) < 0 or start + layout.span > count:
        raise PassError(op, f"reaches beyond the {count:,} elements that are stored for it")


def _keys(module: ir.Operation) -> list[str]:
    return sorted({key for op in _weight_ops(module) for key in stored_keys(op.source.value)})


def _weight_ops(module: ir.Operation) -> list[ops.WeightOp]:
    def note(op: ir.Operation) -> ir.WalkResult:
        if op.name == ops.WeightOp.OPERATION_NAME:
            found.append(op.opview)
        return ir.WalkResult.ADVANCE

    found: list[ops.WeightOp] = []
    module.walk(note)
    return found
