"""A module's dims and guards, which are its attributes `berth.dims` and `berth.guards`."""

from typing import Any

from mlir import ir

from .._errors import InputError
from .._sizes import Axis, Dimension, Dims, Guard, Late, Size, named, names_in, parse
from .attributes import cached_by_type, size_attribute

_DIMS, _GUARDS = "berth.dims", "berth.guards"


def write_dims(module: ir.Operation, dims: Dims) -> None:
    tables = {
        _DIMS: [_dimension_row(dimension) for dimension in dims.dimensions.values()],
        _GUARDS: [_guard_row(guard) for guard in dims.guards],
    }
    for name, rows in tables.items():
        if rows:
            module.attributes[name] = ir.ArrayAttr.get(rows)
        elif name in module.attributes:
            del module.attributes[name]


def read_dims(module: ir.Operation) -> Dims:
    """Raises InputError if the tables are not as docs/sizes.md describes them.

    Equal tables give one object, which remembers its proofs: copy it to change it.
    """
    return _dims(module.attributes.get(_DIMS), module.attributes.get(_GUARDS))


@cached_by_type
def _dims(dimensions: ir.Attribute | None, guards: ir.Attribute | None) -> Dims:
    dims = Dims()
    try:
        for row in _rows(dimensions):
            if "size" in row:
                source: Axis | Late | Size = _size(row.pop("size"), dims)
            elif "stage" in row:
                source = Late(row.pop("stage"))
            else:
                source = Axis(row.pop("input"), row.pop("axis"))
            dims.add(Dimension(source=source, **{"typical": max(row.get("min", 0), 1)} | row))
        for row in _rows(guards):
            dims.add_guard(Guard(_size(row.pop("size"), dims), **row))
        _check_typical(dims)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        problem = f"an entry lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"the module's {_DIMS} or {_GUARDS} are wrong: {problem}") from None
    return dims


def _dimension_row(dimension: Dimension) -> ir.Attribute:
    fields = dict(vars(dimension))
    source = fields.pop("source")
    is_free = isinstance(source, Axis | Late)
    return _row(fields | (vars(source) if is_free else {"size": str(source)}))


def _guard_row(guard: Guard) -> ir.Attribute:
    return _row(vars(guard) | {"size": str(guard.size)})


def _row(fields: dict[str, Any]) -> ir.Attribute:
    """A flag is there or not, and an empty field is left out."""

    def attribute(value: Any) -> ir.Attribute:
        if isinstance(value, str):
            return ir.StringAttr.get(value)
        return ir.UnitAttr.get() if value is True else size_attribute(value)

    kept = {n: v for n, v in fields.items() if v is not None and v is not False and v != ""}
    return ir.DictAttr.get({name: attribute(value) for name, value in kept.items()})


def _rows(rows: ir.Attribute | None) -> list[dict[str, Any]]:
    return [
        {f.name: True if isinstance(f.attr, ir.UnitAttr) else f.attr.value for f in row}
        for row in rows or ()
    ]


def _size(text: str, dims: Dims) -> Size:
    size = parse(str(text))
    for name in names_in(size):
        if name not in dims.dimensions:
            raise ValueError(f"{text!r} names {name!r}, which is no earlier dim")
    return size


def _check_typical(dims: Dims) -> None:
    values = dims.values()
    for name, dimension in dims.dimensions.items():
        if isinstance(dimension.source, Late) and dimension.source.stage < 1:
            raise ValueError(f"the stage of {name!r} is not positive")
        if dims.stage_of(named(name)):
            continue
        largest = values[name] if dimension.max is None else dimension.max
        if not 0 <= dimension.min <= values[name] <= largest:
            raise ValueError(f"the typical size of {name!r} is outside its range")
    for guard in dims.guards:
        if not guard.holds(values) and not dims.stage_of(guard.size):
            raise ValueError(f"the typical sizes fail the guard {guard}")
