"""ONNX's node tests with seeded damage. Each must give a result or a `berth.Error`.

Run from `test/`: `python -m conformance.damage --seeds 5000`.
"""

import argparse
import functools
import random
import resource
import sys
import time
from collections import Counter

import numpy as np
import onnx
from google.protobuf.descriptor import FieldDescriptor

import berth
from fuzz.case import Verdict
from fuzz.isolation import Isolated
from support.importing import imported_ops
from support.open_sizes import import_variants

from .opened import opened
from .suite import load_cases

ODD_NUMBERS = [0, 1, -1, 2, 3, -5, 7, 2**31 - 1, 2**31, 2**62, -(2**63)]
ODD_FLOATS = [0.0, -1.0, 1e-30, 1e30, np.nan, np.inf]
_MEMORY_BYTES, _SECONDS = 4 * 2**30, 20  # of address space and of CPU time, for one model
_LARGEST_MODEL = 2**16


@functools.cache
def _cases():
    """All the ops, but few of the long graphs that spell one out."""
    cases = sorted(load_cases().values(), key=lambda case: case.name)
    return [
        case
        for number, case in enumerate(cases)
        if case.model.ByteSize() < _LARGEST_MODEL
        and ("expanded" not in case.name or number % 4 == 0)
    ]


def damaged(seed):
    """A test's name, its model's bytes and its feeds, with one to three changes."""
    rng = random.Random(seed)
    case = rng.choice(_cases())
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    pairs = zip(model.graph.input, case.data_sets[0][0], strict=False)
    feeds = {i.name: np.array(v) for i, v in pairs if isinstance(v, np.ndarray | np.generic)}
    for name in [name for name in feeds if rng.random() < 0.3]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop(name), name))
    model = opened(model) if rng.random() < 0.3 else model
    changes = rng.choices(_CHANGES, k=rng.choice([1, 1, 2, 3]))
    for change in filter(None, changes):
        change(rng, model, feeds)
    data = model.SerializeToString()
    for _ in range(changes.count(None)):
        data = _with_other_bytes(rng, data)
    return case.name, data, feeds


def _change_an_input(rng, model, feeds):
    """Its shape or a value, in the feed and in its declaration or its initializer."""
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    values = [value for value in model.graph.input if value.name in feeds or value.name in stored]
    for value in rng.sample(values, min(len(values), 1)):
        try:
            array = feeds[value.name] if value.name in feeds else _array_of(stored[value.name])
        except (KeyError, TypeError, ValueError, OSError, onnx.checker.ValidationError):
            return  # it is damaged already
        array = _other_array(rng, array)
        if value.name in feeds:
            feeds[value.name] = array
        else:
            stored[value.name].CopyFrom(onnx.numpy_helper.from_array(array, value.name))
        shape = value.type.tensor_type.shape
        if len(shape.dim) != array.ndim or not any(size.dim_param for size in shape.dim):
            shape.ClearField("dim")
            shape.dim.extend(onnx.TensorShapeProto.Dimension(dim_value=n) for n in array.shape)


def _array_of(tensor):
    if not 0 <= np.prod(tensor.dims, dtype=float) <= 4 * tensor.ByteSize():
        raise ValueError("its shape doesn't fit its data")
    return np.array(onnx.numpy_helper.to_array(tensor))


def _other_array(rng, array):
    match rng.randrange(3):
        case 0 if array.ndim:
            return np.repeat(array, rng.choice([0, 2]), rng.randrange(array.ndim))
        case 1 if array.size and array.dtype.kind in "if":
            with np.errstate(all="ignore"):
                odd = np.array(rng.choice(ODD_NUMBERS + ODD_FLOATS)).astype(array.dtype)
            array.flat[rng.randrange(array.size)] = odd
            return array
    return np.resize(array, [rng.randrange(4) for _ in range(rng.randrange(5))])


def _change_an_attribute(rng, model, feeds):
    attributes = [attribute for node in model.graph.node for attribute in node.attribute]
    for attribute in rng.sample(attributes, min(len(attributes), 1)):
        _change_a_field(rng, attribute, feeds, spared=("name", "type"))


def _rewire(rng, model, feeds):
    for node in rng.sample(list(model.graph.node), min(len(model.graph.node), 1)):
        start = rng.randrange(len(node.input) + 1)
        node.input[start : start + 1] = rng.choice([[], [""], *([name] for name in node.input)])


def _change_a_field(rng, message, feeds, spared=()):
    """Any that is set, at any depth."""
    fields = [pair for pair in _fields(message) if pair[1].name not in spared]
    for owner, field in rng.sample(fields, min(len(fields), 1)):
        value = getattr(owner, field.name)
        if hasattr(value, "extend"):
            at = rng.randrange(len(value))
            if field.message_type or rng.random() < 0.4:
                value.pop(at) if rng.random() < 0.5 else value.extend([value[at]])
            else:
                value[at] = _odd_value(rng, field, value[at])
        elif field.message_type or rng.random() < 0.1:
            owner.ClearField(field.name)
        else:
            setattr(owner, field.name, _odd_value(rng, field, value))


def _fields(message):
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            for inner in value if hasattr(value, "extend") else [value]:
                yield from _fields(inner)


def _odd_value(rng, field, old):
    if field.enum_type:
        return rng.choice(field.enum_type.values).number
    if field.name == "op_type":
        return rng.choice(_cases()).model.graph.node[-1].op_type
    if isinstance(old, str):
        return rng.choice(["", old + "'", "x", "y", "com.microsoft", "\0"])
    if isinstance(old, bytes):
        return _with_other_bytes(rng, old)
    if isinstance(old, float):
        return rng.choice(ODD_FLOATS)
    limit = 2**63 if field.type == FieldDescriptor.TYPE_INT64 else 2**31
    numbers = [
        n for n in (*ODD_NUMBERS, old + 1, old - 1, rng.randrange(30)) if -limit <= n < limit
    ]
    return abs(rng.choice(numbers)) if field.type == field.TYPE_UINT64 else rng.choice(numbers)


def _with_other_bytes(rng, data):
    at = rng.randrange(len(data) + 1)
    end = rng.choice([at, at + 1, at + 1, at + 1, at + 4, len(data)])
    return data[:at] + rng.randbytes(rng.choice([0, 1, 1, 1, 4])) + data[end:]


# None stands for a change to the encoded bytes.
_CHANGES = (_change_an_input, _change_an_attribute, _rewire, _change_a_field, _change_a_field, None)


def judge(seed, runs=True):
    """Unless it `runs`, a model is only imported, and its IR verified."""
    name, data, feeds = damaged(seed)
    start = time.process_time()
    try:
        if runs:
            with berth.Session(data, threads=1) as session:
                session.run(None, feeds)
        else:
            imported_ops(data, feeds)
            import_variants(data)
        kind, detail = "result", ""
    except berth.CompilerError as error:
        kind, detail = "crash", str(error)
    except berth.Error as error:
        kind, detail = type(error).__name__, ""
    except Exception as error:
        if not runs:
            raise AssertionError(f"seed {seed}, {name}") from error
        kind, detail = "crash", repr(error)
    if time.process_time() - start > _SECONDS:
        kind, detail = "crash", f"it took over {_SECONDS} s"
    return Verdict(kind, detail and f"{name}: {detail}")


def _capped(seed):
    """The compiler's worker inherits the cap, and `Isolated` ends a case that hangs."""
    resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    return judge(seed)


def main():
    parser = argparse.ArgumentParser(prog="python -m conformance.damage", description=__doc__)
    parser.add_argument("--seeds", type=int, default=500, help="how many to try")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    options, counts = parser.parse_args(), Counter()
    with Isolated() as call:
        for seed in range(options.first, options.first + options.seeds):
            counts[(verdict := call(_capped, seed)).kind] += 1
            if verdict.kind == "crash":
                print(f"Seed {seed}: {verdict.detail}", flush=True)
            if counts.total() % 250 == 0 or counts.total() == options.seeds:
                print(f"{counts.total():,} models: {dict(counts)}", flush=True)
    return bool(counts["crash"])


if __name__ == "__main__":
    sys.exit(main())
