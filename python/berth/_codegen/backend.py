"""What the passes ask of a target. A back end implements `Backend` and its `Emitter`s."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

from mlir import ir

from .._ir import ops
from .._ir.buffers import accumulated
from .._ir.kernel import KernelFunction
from .._ir.layout import Layout, Packing, Shape
from .._ir.types import i, itemsize
from .._ir.views import weight_source
from .._plan import Code, Entry
from .._weights import RECIPES


@dataclass(frozen=True)
class Port:
    """A buffer as a kernel sees it: at offset 0, strided or (then `layout` is dense) packed."""

    layout: Layout
    element: ir.Type
    packing: Packing | None = None
    is_weight: bool = False
    alignment: int = 1  # in bytes, where more is known than the element's

    @classmethod
    def of(cls, buffer: ir.Value) -> Self:
        packing, shape = Packing.of(buffer), buffer.type.shape
        layout = Layout.dense(shape) if packing else Layout.of(buffer).at_offset(0)
        is_weight = weight_source(buffer) is not None
        return cls(layout, buffer.type.element_type, packing, is_weight)

    @property
    def nbytes(self) -> int:
        if self.packing:
            recipe = RECIPES[self.packing.recipe]
            size = itemsize(self.element)
            return recipe.nbytes(self.layout.shape, size, *self.packing.parameters)
        return self.layout.span * itemsize(self.element)


@dataclass(frozen=True)
class Site:
    """A kernel with the layouts of one launch. Equal sites share their code."""

    kernel: KernelFunction
    inputs: tuple[Port, ...]
    results: tuple[Port, ...]
    accumulates: tuple[int, ...]

    @classmethod
    def of(cls, launch: ops.LaunchOp, kernel: KernelFunction) -> Self:
        inputs, results = tuple(map(Port.of, launch.inputs)), tuple(map(Port.of, launch.results))
        return cls(kernel, inputs, results, accumulated(launch))

    @property
    def arguments(self) -> tuple[Port, ...]:
        """One port per argument of the kernel's function."""
        return self.inputs + tuple(self.results[number] for number in self.accumulates)


class Emitter(ABC):
    """Generates one site's code, which must be right whatever strides the site has.

    Passes build an emitter whenever they have a question, so construction must be cheap, and
    the choice of emitter and packing must not depend on the layouts of the site's results.
    """

    name: ClassVar[str]

    def __init__(self, site: Site) -> None:
        self.site = site

    def result_order(self) -> Shape | None:
        """The results' best order of dimensions, outermost first. None: that of the inputs."""
        return None

    def weight_layouts(self) -> dict[int, Layout | Packing]:
        """How it wants the inputs that are weights stored: packed, or dense in some order.

        A packing may depend on the weight and the target, not on the batch or sequence length.
        """
        return {}

    def workspace_bytes(self) -> int:
        return 0

    def scratch_bytes(self) -> int:
        """Per CPU thread."""
        return 0

    def parameter_types(self) -> list[ir.Type]:
        """A flat memref per pointer: inputs, results, then the workspace and status word, if any.

        A packed weight's elements are counted as if they had the weight's type.
        """
        ports = self.site.inputs + self.site.results
        sizes = [(port.nbytes // itemsize(port.element), port.element) for port in ports]
        if workspace := self.workspace_bytes():
            sizes.append((workspace, i(8)))
        if self.site.kernel.checks:
            sizes.append((1, i(32)))
        return [ir.MemRefType.get([count], element) for count, element in sizes]

    @abstractmethod
    def emit(self, symbol: str) -> list[Entry]:
        """Builds functions whose names start with `symbol`, in the current device module."""


class Backend(ABC):
    # The most alignment that its emitters make use of, in bytes.
    alignment: ClassVar[int] = 1

    def __init__(self, target: str) -> None:
        self.target = target

    @property
    def converts_f16(self) -> bool:
        """Whether it has instructions that convert between f16 and f32."""
        return True

    @abstractmethod
    def emitter(self, site: Site) -> Emitter: ...

    def splits_reduction(self, site: Site) -> bool:
        """Whether this kernel, whose one result is a reduction, should accumulate into a fill."""
        return False

    @abstractmethod
    def create_device_module(self, name: str) -> ir.OpView:
        """An empty module, at the insertion point, for the code of one site."""

    @abstractmethod
    def lower(self, device_module: ir.OpView) -> None:
        """Lowers a device module, which holds no `math` op that needs a library, to `llvm`."""

    @abstractmethod
    def compile(
        self, device_modules: Sequence[ir.OpView]
    ) -> tuple[Code, dict[str, dict[str, int | float]]]:
        """The linked machine code, and for the report some statistics by entry symbol."""

    def estimate(self, flops: int, bytes_moved: int, element: str) -> dict[str, int | float]:
        """What the report says of a kernel's speed without running it."""
        return {}
