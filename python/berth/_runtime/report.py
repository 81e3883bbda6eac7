"""What `Program.report` says."""

from collections import defaultdict
from math import prod
from typing import Any

from .._plan import Command, Entry, If, Kernel, Launch, Loop, Variant, launches
from .._sizes import HELD, Axis, Dimension, named
from .._targets import is_amd
from . import codec
from .bundle import Bundle
from .choice import Chosen, main_variant, variants_for
from .flat_plan import thread_scratch_bytes
from .guards import dim_title, input_dims, message_parts, pinned


def report(bundle: Bundle, dims: Chosen | None = None) -> dict[str, Any]:
    served = variants_for(bundle, dims)
    variants = [
        _describe(variant, served.get(number, {}), bundle.target)
        for number, (variant, _) in enumerate(bundle.variants)
    ]
    return {
        "format_version": bundle.format_version,
        "target": bundle.target,
        **variants[main_variant(bundle, served)],
        "variants": variants,
    }


def _describe(variant: Variant, sizes: Chosen, target: str) -> dict[str, Any]:
    static = variant.at(sizes)
    return {
        "inputs": codec.encode(static.inputs),
        "outputs": codec.encode(static.outputs),
        "dims": [_describe_dim(variant, dim, sizes) for dim in input_dims(variant)],
        "guards": [
            {
                "condition": str(guard),
                "node": guard.node,
                "message": "".join(map(str, message_parts(guard))),
                "required": guard.is_required,
            }
            for guard in variant.guards
        ],
        "pinned": pinned(variant),
        "launches": _most_launches(static, static.commands),
        "memory": {
            "arena_bytes": sum(static.late_arenas, static.arena_bytes),
            "lower_bound_bytes": static.lower_bound_bytes,
            "unshared_bytes": static.unshared_bytes,
            "thread_scratch_bytes": thread_scratch_bytes(static),
            "weight_bytes": sum(weight.nbytes for weight in static.weights),
        },
        "kernels": _kernels(static, target),
    }


def _describe_dim(variant: Variant, dim: Dimension, sizes: Chosen) -> dict[str, Any]:
    assert isinstance(dim.source, Axis)
    # Where a state may hold some of an axis's rows, the range is that of the sum.
    held = [named(each.name) for each in variant.dims if each.source == HELD]
    sums = (each for each in variant.dims if held and each.source == held[0] + named(dim.name))
    whole = next(sums, dim)
    return {
        "name": dim_title(variant, dim),
        "symbol": whole.name,
        "input": variant.inputs[dim.source.input].name,
        "axis": dim.source.axis,
        "min": whole.min,
        "max": whole.max,
        "typical": dim.typical,
        "size": sizes.get(dim.name, dim.typical),
    }


def _running(kernel: Kernel) -> list[Entry]:
    return [entry for entry in kernel.entries if min(entry.grid) > 0]


def _most_launches(variant: Variant, commands: tuple[Command, ...]) -> int:
    """Counts each entry that runs, the longer branch of an If, and one trip of a loop."""

    def count(command: Command) -> int:
        match command:
            case Launch():
                return len(_running(variant.kernels[command.kernel]))
            case If():
                return max(sum(map(count, side)) for side in (command.then, command.otherwise))
        return sum(map(count, command.body)) if isinstance(command, Loop) else 0

    return sum(map(count, commands))


def _kernels(variant: Variant, target: str) -> list[dict[str, Any]]:
    uses = defaultdict(list)
    for launch in launches(variant.commands):
        uses[launch.kernel].append(launch)
    return [
        {
            "name": kernel.name,
            "emitter": kernel.emitter,
            "nodes": list(dict.fromkeys(node for launch in uses[number] for node in launch.nodes)),
            "launches": len(uses[number]) * len(_running(kernel)),
            "flops": kernel.flops,
            "bytes_moved": kernel.bytes_moved,
            **({"threads": _threads(kernel)} if is_amd(target) else {}),
            **codec.encode(kernel.statistics),
        }
        for number, kernel in enumerate(variant.kernels)
    ]


def _threads(kernel: Kernel) -> int:
    return max((int(prod(entry.grid + entry.block)) for entry in _running(kernel)), default=0)
