"""Builds the code for any element of any tensor in a kernel, as a scalar or a vector.

Every emitter leaves fused producers and epilogues to this class. It computes what it is good at
(a tile of a product, a row's sum), `bind`s the result, and asks for the kernel's results.
"""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import arith, linalg, tensor

from .._ir import ops
from .._ir.attributes import is_open, read_size
from .._ir.control import when
from .._ir.generic import Access, Linear, splat_value, without_unit_dimensions
from .._ir.kernel import payload, yielded
from .._ir.padding import low_padding
from .._ir.scalar import Scalar, align, constant, select, shaped
from .._ir.types import i, index, shape_of
from .._sizes import product, typical
from .backend import Site
from .indexing import Buffer, NestStep, Variables, address, assemble, extract
from .long_sums import drifts, sum_nest
from .tied_weights import tiled_address

# A payload's value, or the index expression that it is known to equal.
_Term = Scalar | Linear


class Evaluator(Variables):
    """`parameters` are the function's values for `Emitter.parameter_types()`.

    Positions must lie inside their tensors, in every lane. Elements are remembered, so asking
    twice costs nothing where the first answer is still in scope.
    """

    def __init__(self, site: Site, parameters: Sequence[ir.Value]) -> None:
        super().__init__()
        self.site, self.kernel, self.parameters = site, site.kernel, parameters
        ports = site.inputs + site.results
        buffers = [Buffer(self, parameters[n], port.alignment) for n, port in enumerate(ports)]
        self.inputs, self.results = buffers[: len(site.inputs)], buffers[len(site.inputs) :]
        self.arguments = self.inputs + [self.results[number] for number in site.accumulates]
        status = parameters[-2 if site.is_open else -1]
        self._status = Buffer(self, status) if self.kernel.checks else None
        self._known: dict[tuple[ir.Value, Access], tuple[ir.Block, Scalar]] = {}

    def bind(self, value: ir.Value, position: Sequence[Linear], element: Scalar) -> None:
        """Says what `value` holds at `position`, from here to the end of the current block."""
        key = (value, without_unit_dimensions(position, shape_of(value)))
        self._known[key] = (ir.InsertionPoint.current.block, element)

    def element(self, value: ir.Value, position: Sequence[Linear]) -> Scalar:
        """A scalar if it is the same in all lanes. An unbound reduction gets a serial loop."""
        position = without_unit_dimensions(position, shape_of(value))
        known = self._known.get((value, position))
        if known and _is_in_scope(known[0]):
            return known[1]
        op = value.owner
        if isinstance(value, ir.BlockArgument):
            port = self.site.arguments[value.arg_number]
            packing, buffer = port.packing, self.arguments[value.arg_number]
            element = buffer.load(
                tiled_address(self, packing, position)
                if packing
                else address(port.layout, position)
            )
        elif isinstance(op, tensor.PadOp):
            inner = [at + -low for at, low in zip(position, low_padding(op), strict=True)]
            element = self.padded(op, inner)
        elif isinstance(op, linalg.GenericOp):
            for result, each in zip(op.results, self._generic(op, position), strict=True):
                self.bind(result, position, each)
            return self._known[value, position][1]
        else:
            attribute = splat_value(value)
            assert attribute is not None, f"a kernel can't hold {op.operation.name}"
            element = Scalar(arith.ConstantOp(attribute.type, attribute).result)
        self.bind(value, position, element)
        return element

    def store_results(self, position: Sequence[Linear]) -> None:
        """Computes every result at `position`, and only then stores them."""
        elements = [self.element(result, position) for result in self.kernel.results]
        for number, element in enumerate(elements):
            self.store(number, position, element)

    def store(self, result: int, position: Sequence[Linear], element: Scalar) -> None:
        layout = self.site.results[result].layout
        self.results[result].store(address(layout, tuple(position)), element)

    def step(
        self, op: linalg.GenericOp, loops: Sequence[Linear], totals: Sequence[Scalar] = ()
    ) -> list[Scalar]:
        """Runs the payload once, at a position in all its loops; returns the new totals."""
        block, terms = payload(op), {}
        accesses = self.kernel.loops[op].accesses
        for argument, source, access in zip(block.arguments, op.inputs, accesses, strict=False):
            if next(iter(argument.uses), None):
                terms[argument] = self.element(source, [at.substitute(loops) for at in access])
        terms.update(zip(list(block.arguments)[len(accesses) :], totals, strict=False))
        return self.inline(block, terms, loops)

    def inline(
        self, block: ir.Block, arguments: dict[ir.Value, Scalar], loops: Sequence[Linear] = ()
    ) -> list[Scalar]:
        """Copies a block of scalar ops to the insertion point; returns what it yields."""
        terms: dict[ir.Value, _Term] = dict(arguments)
        for op in list(block)[:-1]:
            operands = [self._term(terms, operand) for operand in op.operands]
            terms[op.results[0]] = self._inline_op(op, operands, loops)
        return [self._scalar(self._term(terms, value), value.type) for value in yielded(block)]

    def reduce(self, op: linalg.GenericOp, totals: list[Scalar], step: NestStep) -> list[Scalar]:
        """Builds the reduction's own loops around `step`."""
        extents = self.kernel.loops[op].reduced
        nest = sum_nest if drifts(op, product(extents)) else Variables.fold
        return nest(self, extents, totals, step)

    def _generic(self, op: linalg.GenericOp, position: Access) -> list[Scalar]:
        if not self.kernel.loops[op].reduced:
            return self.step(op, position)

        def step(own: Sequence[Linear], totals: list[Scalar]) -> list[Scalar]:
            return [total.spread(lanes) for total in self.step(op, (*position, *own), totals)]

        lanes = self.lanes(*position)
        return self.reduce(op, [self.element(v, position).spread(lanes) for v in op.outputs], step)

    def padded(self, op: tensor.PadOp, position: Sequence[Linear]) -> Scalar:
        """The source's element, or the padding at any position outside it."""
        element, inside = self.element_if_inside(op.source, position)
        return element if inside is None else select(inside, element, self.padding(op))

    def element_if_inside(
        self, value: ir.Value, position: Sequence[Linear]
    ) -> tuple[Scalar, Scalar | None]:
        """An element, and whether it is the one asked for; None if it always is."""
        inner = list(position)
        inside: Scalar | None = None
        for dim, size in enumerate(shape_of(value)):
            if not self.may_leave(inner[dim], size):
                continue
            at = self.value(inner[dim])
            fits = at.unsigned() < size
            # Reading element 0 instead is cheaper than a branch.
            inner[dim] = self.variable(select(fits, at, 0), size)
            inside = fits if inside is None else inside & fits
        return self.element(value, inner), inside

    def padding(self, op: tensor.PadOp) -> Scalar:
        return self.inline(op.regions[0].blocks[0], {})[0]

    def _inline_op(self, op: ir.OpView, operands: list[_Term], loops: Sequence[Linear]) -> _Term:
        if isinstance(op, linalg.IndexOp):
            return loops[op.dim.value]
        if isinstance(op, tensor.ExtractOp):
            indices = operands[1:]
            position = [at if isinstance(at, Linear) else self.variable(at) for at in indices]
            return self.element(op.tensor, position)
        linear = _as_linear(op, operands)
        # An index may have only 32 bits, which a payload's i64 arithmetic must not notice.
        bounds = linear and self.bounds(linear)
        if linear and bounds and all(abs(typical(bound)) < 2**31 for bound in bounds):
            return linear
        if isinstance(op, ops.SizeOp):
            return constant(read_size(op.size), op.result.type)
        types = (operand.type for operand in op.operands)
        scalars = align(*map(self._scalar, operands, types))
        if isinstance(op, ops.CheckIndexOp):
            return self._checked(op, scalars[0])
        result = shaped(op.results[0].type, scalars[0].lanes if scalars else None)
        attributes = {
            name: op.attributes[name] for name in op.attributes if not name.startswith("berth.")
        }
        values = [scalar.value for scalar in scalars]
        return Scalar(ir.Operation.create(op.operation.name, [result], values, attributes).result)

    def _checked(self, op: ops.CheckIndexOp, at: Scalar) -> Scalar:
        if at.lanes:
            return assemble([self._checked(op, extract(at, lane)) for lane in range(at.lanes)])
        assert self._status
        size = read_size(op.size)
        at = select(at < 0, at + size, at)
        fits = at.unsigned() < size
        with when(~fits):
            self._status.store(Linear(), constant(self.kernel.checks.index(op) + 1, i(32)))
        return select(fits, at, 0)

    def _term(self, terms: dict[ir.Value, _Term], value: ir.Value) -> _Term:
        if value in terms:
            return terms[value]
        if isinstance(value.type, ir.RankedTensorType):
            return Scalar(value)
        # Upstream's canonicalizer hoists a payload's constants to the top of the function.
        return self._inline_op(value.owner, [], ())

    def _scalar(self, term: _Term, element: ir.Type) -> Scalar:
        if not isinstance(term, Linear):
            return term
        if term.terms and not is_open(self.bounds(term) or ()):
            return self.value(term).cast(element)
        return self.value(term, element)


def _as_linear(op: ir.OpView, operands: list[_Term]) -> Linear | None:
    """Keeps index arithmetic symbolic, so that a gather's contiguous lanes load as one vector."""
    if op.results[0].type not in (index(), i(64)):
        return None
    if isinstance(op, arith.ConstantOp):
        return Linear((), op.value.value)
    if isinstance(op, ops.SizeOp):
        return Linear((), read_size(op.size))
    linear = [operand for operand in operands if isinstance(operand, Linear)]
    if len(linear) != len(operands):
        return None
    if isinstance(op, arith.IndexCastOp):
        return linear[0]
    if isinstance(op, arith.AddIOp | arith.SubIOp):
        return linear[0] + linear[1] * (1 if isinstance(op, arith.AddIOp) else -1)
    if isinstance(op, arith.MulIOp) and not (linear[0].terms and linear[1].terms):
        return linear[0] * linear[1].constant if linear[0].terms else linear[1] * linear[0].constant
    return None


def _is_in_scope(block: ir.Block) -> bool:
    current = ir.InsertionPoint.current.block
    while current != block:
        if current.owner.operation.name.endswith(".func"):
            return False
        current = current.owner.operation.block
    return True
