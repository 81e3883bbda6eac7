"""Checks that a launch gives its kernel's code what that code takes for granted.

Only the emitter knows how much scratch its code uses, and how it reads a packed weight. So the
emitter is asked, and the passes that asked it before are not trusted.
"""

from dataclasses import replace
from functools import cache, cached_property

from mlir import ir

from berth._codegen.backend import Site
from berth._codegen.emitters import Emitters
from berth._codegen.tied_weights import is_table
from berth._ir import ops
from berth._ir.buffers import accumulated
from berth._ir.kernel import KernelFunction
from berth._ir.layout import Layout, Packing
from berth._ir.types import itemsize, shape_of
from berth._ir.views import view_chain, weight_source
from berth._sizes import Size, fixed, known
from berth._tiles import TILES, are_tiles_of

from ..._support import PassError, functions
from . import addresses
from .in_place import overwritable_arguments


class KernelNeeds:
    """A kernel that is only declared promises nothing, and needs nothing."""

    def __init__(self, module: ir.Operation) -> None:
        self._module, self._functions = module, functions(module)
        self._overwritable = cache(lambda name: overwritable_arguments(self._functions[name]))
        self._needs: dict[Site, dict[str, Size]] = {}

    def in_place(self, launch: ops.LaunchOp) -> frozenset[int]:
        """The threads of an accumulating launch store an element several times."""
        return frozenset() if accumulated(launch) else self._overwritable(launch.kernel.value)

    def check_launch(self, launch: ops.LaunchOp, is_planned: bool) -> None:
        """Scratch may be missing until the arena is planned."""
        function = self._functions[launch.kernel.value]
        _check_shapes(launch, function)
        if function.is_external or not launch.results:
            return
        site = self._emitters.site(launch)
        self._check_old_contents(launch, site.kernel)
        if site not in self._needs:
            self._check_packings(launch, site)
            emitter = self._emitters.backend.emitter(site)
            needs = {"workspace": emitter.workspace_bytes(), "scratch": emitter.scratch_bytes()}
            self._needs[site] = needs
        for name, needed in self._needs[site].items():
            if (buffer := getattr(launch, name)) is not None:
                _check_temporary(launch, name, buffer, needed)
            elif is_planned and needed != 0:
                message = f"has no {name}, but its kernel uses {needed} bytes; run reserve-scratch"
                raise PassError(launch, message)
        if len(named := launch.checks or ()) != len(site.kernel.checks):
            message = f"names {len(named)} checks, but its kernel has {len(site.kernel.checks)}"
            raise PassError(launch, message)

    @cached_property
    def _emitters(self) -> Emitters:
        return Emitters(self._module, may_pack=False)

    def _check_old_contents(self, launch: ops.LaunchOp, kernel: KernelFunction) -> None:
        """What a launch accumulates onto is an argument that its results overwrite."""
        old = kernel.arguments[len(launch.inputs) :]
        if isinstance(kernel.root, ops.ScatterOp):
            if old != [kernel.root.data] or len(list(old[0].uses)) > 1:
                message = "must accumulate into its scatter's data, which nothing else may read"
                raise PassError(launch, message)
        elif any(each.arg_number not in self._overwritable(kernel.name) for each in old):
            message = "accumulates, but its kernel reads old contents that it may have overwritten"
            raise PassError(launch, message)

    def _check_packings(self, launch: ops.LaunchOp, site: Site) -> None:
        """An emitter may believe a packing that it is given, so it is first asked without any."""
        packings = {n: port.packing for n, port in enumerate(site.inputs) if port.packing}
        ports = list(site.inputs)
        for number in packings:
            source = weight_source(launch.inputs[number])
            assert source, "only a weight is packed"
            ports[number] = replace(ports[number], packing=None, layout=source[1].at_offset(0))
        for asked in (replace(site, inputs=tuple(ports), may_pack=True), site) if packings else ():
            wanted = self._emitters.backend.emitter(asked).weight_layouts()
            for number, packing in packings.items():
                if wanted.get(number) != packing and not _is_tiled_table(site, number):
                    message = (
                        f"has the packing {_shown(packing)} for input {number}, "
                        f"but its kernel reads {_shown(wanted.get(number))}"
                    )
                    note = (launch.inputs[number].owner, "the weight comes from here")
                    raise PassError(launch, message, [note])


def _is_tiled_table(site: Site, number: int) -> bool:
    port = site.inputs[number]
    if not port.packing or port.packing.recipe != TILES or not is_table(site.kernel, number):
        return False
    return are_tiles_of(fixed(port.layout.shape), port.packing.parameters)


def _shown(stored: Layout | Packing | None) -> str:
    if isinstance(stored, Packing):
        return f"{stored.recipe} {list(stored.parameters)}"
    return "no packed weight there"


def _check_shapes(launch: ops.LaunchOp, kernel: ir.OpView) -> None:
    """The op's own verifier can't tell one open size from another."""
    results = list(launch.results)
    buffers = [*launch.inputs, *(results[number] for number in accumulated(launch)), *results]
    for buffer, tensor in zip(buffers, [*kernel.type.inputs, *kernel.type.results], strict=True):
        if not tensor.has_static_shape and shape_of(buffer) != shape_of(tensor):
            raise PassError(launch, f"has a {buffer.type} where its kernel has a {tensor}")


def _check_temporary(launch: ops.LaunchOp, name: str, buffer: ir.Value, needed: Size) -> None:
    if needed == 0:
        if name == "workspace":  # it would take the place of the next pointer
            raise PassError(launch, "has a workspace, but its kernel takes none")
        return
    layout = Layout.of(buffer)
    if not isinstance(view_chain(buffer)[0].owner, ops.AllocOp) or not addresses.is_row_major(
        layout
    ):
        raise PassError(launch, f"needs its {name} at the start of an allocation, without gaps")
    if not known(needed <= (nbytes := layout.count * itemsize(buffer.type.element_type))):
        raise PassError(launch, f"has {nbytes} bytes of {name}, but its kernel uses {needed}")
