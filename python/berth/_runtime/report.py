"""What `Program.report` says."""

from collections import defaultdict
from typing import Any

from .._plan import Command, Launch, Variant, launches
from . import codec
from .artifact import FORMAT_VERSION
from .bundle import Bundle


def report(bundle: Bundle) -> dict[str, Any]:
    variants = [_describe(variant) for variant, _ in bundle.variants]
    largest = max(variants, key=lambda described: described["memory"]["arena_bytes"])
    return {
        "format_version": FORMAT_VERSION,
        "target": bundle.target,
        **largest,
        "variants": variants,
    }


def _describe(variant: Variant) -> dict[str, Any]:
    return {
        "inputs": codec.encode(variant.inputs),
        "outputs": codec.encode(variant.outputs),
        "launches": _most_launches(variant, variant.commands),
        "memory": {
            "arena_bytes": variant.arena_bytes,
            "lower_bound_bytes": variant.lower_bound_bytes,
            "unshared_bytes": variant.unshared_bytes,
            "weight_bytes": sum(weight.nbytes for weight in variant.weights),
        },
        "kernels": _kernels(variant),
    }


def _most_launches(variant: Variant, commands: tuple[Command, ...]) -> int:
    """Counts each entry of a kernel, and the longer branch of an If."""
    return sum(
        len(variant.kernels[command.kernel].entries)
        if isinstance(command, Launch)
        else max(_most_launches(variant, command.then), _most_launches(variant, command.otherwise))
        for command in commands
    )


def _kernels(variant: Variant) -> list[dict[str, Any]]:
    uses = defaultdict(list)
    for launch in launches(variant.commands):
        uses[launch.kernel].append(launch)
    return [
        {
            "name": kernel.name,
            "emitter": kernel.emitter,
            "nodes": list(dict.fromkeys(node for launch in uses[number] for node in launch.nodes)),
            "launches": len(uses[number]) * len(kernel.entries),
            "flops": kernel.flops,
            "bytes_moved": kernel.bytes_moved,
            **codec.encode(kernel.statistics),
        }
        for number, kernel in enumerate(variant.kernels)
    ]
