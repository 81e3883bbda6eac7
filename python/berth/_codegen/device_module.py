"""The attributes that tie a launch to its code, once `split-host-device` has run."""

from mlir import ir

from .._ir.attributes import read_size, read_sizes, size_array, size_attribute
from .._plan import Entry, Kernel

CODE = "berth.code"  # on a launch: the device module that it runs
FILLS = "berth.fills"  # on a launch that was a fill: the value
_KERNEL = "berth.kernel"  # on a device module: what the runtime and the report need of it


def device_modules(module: ir.Operation) -> list[ir.OpView]:
    return [op for op in module.regions[0].blocks[0] if _KERNEL in op.attributes]


def describe_kernel(device_module: ir.OpView, kernel: Kernel, element: str) -> None:
    """`element` names the type of the kernel's arithmetic."""
    text, sizes = ir.StringAttr.get, size_array
    entries = [
        ir.DictAttr.get({"symbol": text(e.symbol), "grid": sizes(e.grid), "block": sizes(e.block)})
        for e in kernel.entries
    ]
    device_module.attributes[_KERNEL] = ir.DictAttr.get(
        {
            "emitter": text(kernel.emitter),
            "entries": ir.ArrayAttr.get(entries),
            "element": text(element),
            "flops": size_attribute(kernel.flops),
            "bytes_moved": size_attribute(kernel.bytes_moved),
            "sizes": sizes(kernel.sizes),
        }
    )


def read_kernel(device_module: ir.OpView) -> tuple[Kernel, str]:
    """What `describe_kernel` was given."""
    facts = device_module.attributes[_KERNEL]
    entries = tuple(
        Entry(entry["symbol"].value, read_sizes(entry["grid"]), read_sizes(entry["block"]))  # type: ignore[arg-type]
        for entry in facts["entries"]
    )
    name, emitter = device_module.sym_name.value, facts["emitter"].value
    work = read_size(facts["flops"]), read_size(facts["bytes_moved"])
    kernel = Kernel(name, emitter, entries, *work, sizes=read_sizes(facts["sizes"]))
    return kernel, facts["element"].value
