"""What the passes ask of a target. A back end implements `Backend` and its `Emitter`s."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar, Self

from mlir import ir
from mlir.dialects import memref

from .._ir import ops
from .._ir.buffers import accumulated
from .._ir.control import as_index
from .._ir.kernel import KernelFunction
from .._ir.layout import Layout, Order, Packing
from .._ir.scalar import Scalar, sizes_from
from .._ir.types import i, itemsize, shape_of
from .._ir.views import weight_source
from .._plan import Code, Entry
from .._sizes import Claim, Polynomial, Size, active_dims
from .._weights import RECIPES

# A bare pointer needs a memref of static size, and nothing is made of what that size is.
_ANY_COUNT = 1 << 30
FEW_ROWS = 64  # of a reduction that leaves most of a GPU idle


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
        packing, shape = Packing.of(buffer), shape_of(buffer)
        layout = Layout.dense(shape) if packing else Layout.of(buffer).at_offset(0)
        is_weight = weight_source(buffer) is not None
        return cls(layout, buffer.type.element_type, packing, is_weight)

    @property
    def nbytes(self) -> Size:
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
    may_pack: bool = True  # whether a weight that isn't packed can still become so

    @classmethod
    def of(cls, launch: ops.LaunchOp, kernel: KernelFunction) -> Self:
        inputs, results = tuple(map(Port.of, launch.inputs)), tuple(map(Port.of, launch.results))
        return cls(kernel, inputs, results, accumulated(launch))

    @property
    def arguments(self) -> tuple[Port, ...]:
        """One port per argument of the kernel's function."""
        return self.inputs + tuple(self.results[number] for number in self.accumulates)

    @property
    def is_open(self) -> bool:
        """Whether its code takes a table of sizes, as all code of a module with dims does."""
        return bool(active_dims().dimensions)


class Emitter(ABC):
    """Generates one site's code, which must be right whatever strides the site has.

    Passes build an emitter whenever they have a question, so construction must be cheap, and
    the choice of emitter and packing must not depend on the layouts of the site's results.
    """

    name: ClassVar[str]

    def __init__(self, site: Site) -> None:
        self.site = site
        self.sizes: dict[Polynomial, int] = {}  # those that its code reads, with their places

    def result_order(self) -> Order | None:
        """The results' best order of dimensions, outermost first. None: that of the inputs."""
        return None

    def weight_layouts(self) -> dict[int, Layout | Packing]:
        """How it wants the inputs that are weights stored: packed, or dense in some order.

        A packing may depend on the weight and the target, not on the batch or sequence length.
        """
        return {}

    @property
    def arithmetic_type(self) -> ir.Type:
        """Whose peak rate bounds the kernel's speed."""
        return self.site.results[0].element

    def workspace_bytes(self) -> Size:
        return 0

    def scratch_bytes(self) -> Size:
        """Per CPU thread."""
        return 0

    def conditions(self) -> list[Claim]:
        """What its code needs of the sizes. A run at any others is refused."""
        return []

    def parameter_types(self) -> list[ir.Type]:
        """A flat memref per pointer: inputs, results, then any workspace, status word and sizes.

        A packed weight's elements are counted as if they had the weight's type.
        """
        ports = self.site.inputs + self.site.results
        sizes = [(port.nbytes // itemsize(port.element), port.element) for port in ports]
        if workspace := self.workspace_bytes():
            sizes.append((workspace, i(8)))
        if self.site.kernel.checks:
            sizes.append((1, i(32)))
        if self.site.is_open:
            sizes.append((_ANY_COUNT, i(64)))
        return [
            ir.MemRefType.get([_ANY_COUNT if isinstance(count, Polynomial) else count], element)
            for count, element in sizes
        ]

    @contextmanager
    def reading_sizes(self, table: ir.Value) -> Iterator[None]:
        """In this block, a size that becomes a value is loaded from the last parameter.

        The host computes it. Each is loaded once, here, before all code of the block.
        """
        loaded: dict[Polynomial, Scalar] = {}
        here = as_index(0).value.owner

        def load(size: Polynomial) -> Scalar:
            assert self.site.is_open
            if size not in loaded:
                with ir.InsertionPoint(here):
                    place = as_index(self.sizes.setdefault(size, len(self.sizes)))
                    loaded[size] = Scalar(memref.load(table, [place.value]))
            return loaded[size]

        with sizes_from(load):
            yield
        here.erase()

    @abstractmethod
    def emit(self, symbol: str) -> list[Entry]:
        """Builds functions whose names start with `symbol`, in the current device module."""


class Backend(ABC):
    # The most alignment that its emitters make use of, in bytes.
    alignment: ClassVar[int] = 1
    # With no more long rows than this, what follows their reduction gains from a launch of its own.
    few_rows: ClassVar[int] = FEW_ROWS

    def __init__(self, target: str) -> None:
        self.target = target

    @property
    def launch_elements(self) -> int:
        """About how many results of a product take as long as a launch. With 0, none is saved."""
        return 0

    @property
    def cache_bytes(self) -> int:
        """Above this, an image is better computed a patch at a time than stored. 0 means never."""
        return 0

    @property
    def stores_narrow_factors(self) -> bool:
        """Whether it gains if the factors that `precision` lets it round are stored rounded."""
        return False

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
