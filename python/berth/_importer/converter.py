"""Walks a graph, and hands each node to its importer, its function or its schema's body."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from mlir import ir

from .._ir.locations import node_location
from .._plan import SEED_INPUT
from .._sizes import Undecided, is_late
from . import limits
from .faults import (
    Incomplete,
    Invalid,
    NeedsUnrolling,
    NotConstant,
    Refusals,
    Sources,
    Unsupported,
    blame,
)
from .graph import Attribute, Graph, Node
from .measuring import allow_measuring, as_sizes, is_measurable
from .registry import IMPORTERS, SIZE_IMPORTERS, Adapter, Call
from .sizing import Reformed, active_solver, any_open
from .support import DATA_DEPENDENT, Functions, qualified_name, supported_schema
from .tensor import Tensor, constant

# None stands for an input that a function's caller has omitted.
Values = Mapping[str, Tensor | None]

# Shape arithmetic, which can be done on sizes if its operands are measured. In the second kind of
# op only the first operand may be computed.
_ARITHMETIC = ("Add", "Sub", "Mul", "Neg", "Min", "Max", "Equal", "Where", "Cast", "Concat")
_SELECTIONS = (
    "Gather",
    "Slice",
    "Split",
    "Squeeze",
    "Unsqueeze",
    "Reshape",
    "Flatten",
    "Transpose",
)


@dataclass(frozen=True)
class _Frame:
    """The call of a function that a node belongs to."""

    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    prefix: str = ""  # of the names of its nodes
    is_builtin: bool = False  # in a schema's body, which is all one node to the user
    depth: int = 0


class Converter:
    """Skips the users of a node that fails, so that one walk finds all there is to report.

    `fixable` names the inputs whose values may become part of the signature.
    """

    def __init__(self, functions: Functions, fixable: frozenset[str]) -> None:
        self._functions, self._fixable = functions, fixable
        self._steps = 0
        self._seeds: Tensor | None = None
        self.refusals = Refusals()
        self.needed: set[str] = set()

    def run(self, graph: Graph, arguments: Values) -> list[Tensor]:
        self._seeds = arguments.get(SEED_INPUT)
        return self._graph(graph, arguments, {}, _Frame())

    def _graph(self, graph: Graph, arguments: Values, outer: Values, frame: _Frame) -> list[Tensor]:
        own = {name: constant(array) for name, array in graph.initializers.items()} | {**arguments}
        values = {name: outer[name] for name in graph.captures} | own
        nodes = graph.used_nodes
        last_users: dict[str, Node | None] = {n: node for node in nodes for n in node.needs}
        last_users.update(dict.fromkeys(graph.outputs))
        for node in nodes:
            if all(name in values for name in node.needs):
                values.update(self._try_node(node, values, frame))
            for name in node.needs:
                if last_users[name] is node:
                    values.pop(name, None)  # frees a folded weight's earlier forms
        if not all(name in values for name in graph.outputs):
            raise Incomplete
        outputs = [output for name in graph.outputs if (output := values[name])]
        if len(outputs) != len(graph.outputs):
            raise Invalid("an output is an input that the caller has omitted")
        return outputs

    def _try_node(self, node: Node, values: Values, frame: _Frame) -> Values:
        """The node's outputs, or none if it can't be imported yet."""
        if frame.is_builtin:
            return self._settled_node(node, values, frame)
        name, solver = frame.prefix + node.name, active_solver()
        outer, solver.node = solver.node, name
        try:
            with blame(str(node)), node_location(name) as location:
                outputs = self._settled_node(node, values, frame)
        except NotConstant as untraced:
            fault = NotConstant(solver.late.traced(untraced.sources))
            if is_late(*fault.sizes):
                raise NeedsUnrolling from None
            if fault.inputs and fault.inputs <= self._fixable:
                self.needed |= fault.inputs
            elif fault.sizes and not fault.inputs:
                # The next import folds what is then constant.
                for size in filter(any_open, map(solver.settled, fault.sizes)):
                    with suppress(Reformed):
                        solver.pin(size)
            else:
                reason = DATA_DEPENDENT if fault.inputs else "a shape beyond the limits of folding"
                self.refusals.add(f"{qualified_name(node)}: {reason}", f"node {name!r}")
        except Unsupported as fault:
            self.refusals.add(f"{qualified_name(node)}: {fault}", f"node {name!r}")
        except Incomplete:
            pass
        else:
            if not frame.depth:
                _name_results(outputs, name, location)
            return outputs
        finally:
            solver.node = outer
        return {}

    def _settled_node(self, node: Node, values: Values, frame: _Frame) -> dict[str, Tensor]:
        """Imports the node until its sizes keep their forms, and pins those it can't take."""
        solver, steps = active_solver(), self._steps
        while True:
            if solver.is_draft:
                values = {name: (t := values[name]) and t.settled() for name in node.needs}
            with suppress(Reformed), solver.late.within(node.outputs):
                try:
                    return self._node(node, values, frame)
                except Undecided as undecided:
                    solver.pin(undecided.size)
                    raise
            self._steps = steps

    def _node(self, node: Node, values: Values, frame: _Frame) -> dict[str, Tensor]:
        self._steps += 1
        if self._steps > limits.MAX_NODES:
            raise Unsupported(f"expanding it exceeds the limit of {limits.MAX_NODES:,} nodes")
        sources: Sources = frozenset().union(
            *(t.sources or () for n in node.needs if (t := values[n]))
        )
        active_solver().late.rests_on = sources
        results = self._results(node, values, frame)
        outputs = {}
        for number, name in enumerate(node.outputs):
            if name:
                if number >= len(results) or (result := results[number]) is None:
                    raise Invalid(f"it has no output number {number}")
                limits.check_rank(result.rank)
                if result.array is None and result.sources is None:
                    result.sources = sources.union(
                        n for n in result.shape if not isinstance(n, int)
                    )
                if is_measurable(result):
                    allow_measuring(result, number, self._on_sizes(node, values, frame, number))
                outputs[name] = result
        return outputs

    def _on_sizes(
        self, node: Node, values: Values, frame: _Frame, output: int
    ) -> Callable[[], Tensor] | None:
        """A function that imports the node again with its operands measured, if that may help."""
        operands = {name: tensor for name in node.needs if (tensor := values[name])}
        computed = {name for name, tensor in operands.items() if tensor.listed is None}
        op = qualified_name(node)
        is_plain = op in _ARITHMETIC or (op in _SELECTIONS and computed.isdisjoint(node.inputs[1:]))
        if not is_plain or not all(operands[name].measured for name in computed):
            return None

        def redo() -> Tensor:
            sizes = {name: as_sizes(tensor).settled() for name, tensor in operands.items()}
            result = self._results(node, dict.fromkeys(node.needs) | sizes, frame)[output]
            assert result
            return result

        return redo

    def _results(self, node: Node, values: Values, frame: _Frame) -> Sequence[Tensor | None]:
        operands = [values[name] if name else None for name in node.inputs]
        attributes = _resolve(node.attributes, frame.attributes)
        if not frame.is_builtin and (function := self._functions.get(node.callee)):
            prefix = f"{frame.prefix}{node.name}/"
            return self._call(function, operands, attributes, replace(frame, prefix=prefix))
        schema = supported_schema(node)
        if frame.depth:
            schema.check_attributes(attributes)
        schema.check_operands(operands)
        attributes = schema.defaults | attributes
        if (op := qualified_name(node)) not in IMPORTERS:
            body = schema.body(node, attributes, operands)
            return self._call(body, operands, attributes, replace(frame, is_builtin=True))

        def run(graph: Graph, arguments: Sequence[Tensor], adapt: Adapter = dict) -> list[Tensor]:
            inputs = graph.inputs
            if len(inputs) > len(arguments):  # before IR version 4, initializers are listed too
                inputs = tuple(name for name in inputs if name not in graph.initializers)
            if len(arguments) != len(inputs):
                raise Invalid(f"its subgraph needs {len(arguments)} inputs, not {len(inputs)}")
            if not all(name in values for name in graph.captures):
                raise Unsupported("a subgraph that is passed to a function and captures values")
            named = dict(zip(inputs, arguments, strict=True))
            solver = active_solver()
            forms = solver.forms
            captured = {name: tensor for name in graph.captures if (tensor := values[name])}
            outer = dict.fromkeys(graph.captures) | adapt(captured)
            outputs = self._graph(graph, named, outer, replace(frame, depth=frame.depth + 1))
            if solver.forms is not forms:
                raise Reformed
            return outputs

        plain = {name: attribute.value for name, attribute in attributes.items()}
        call = Call(node.op_type, schema.version, plain, node.outputs, run, self._seeds)
        results: Tensor | Sequence[Tensor | None] | None = None
        if op in SIZE_IMPORTERS and any(x and x.entries is not None for x in operands):
            results = SIZE_IMPORTERS[op](call, *operands)
        results = results or IMPORTERS[op](call, *operands)
        return [results] if isinstance(results, Tensor) else results

    def _call(
        self,
        function: Graph,
        operands: Sequence[Tensor | None],
        attributes: dict[str, Attribute],
        frame: _Frame,
    ) -> list[Tensor]:
        arguments = dict.fromkeys(function.inputs) | dict(
            zip(function.inputs, operands, strict=False)
        )
        inner = replace(frame, attributes=function.defaults | attributes, depth=frame.depth + 1)
        return self._graph(function, arguments, {}, inner)


def _resolve(
    attributes: Mapping[str, Attribute], callers: Mapping[str, Attribute]
) -> dict[str, Attribute]:
    """A reference to an attribute that the caller omits is omitted too."""
    return {
        name: callers[attribute.reference] if attribute.reference else attribute
        for name, attribute in attributes.items()
        if not attribute.reference or attribute.reference in callers
    }


def _name_results(outputs: Mapping[str, Tensor], node: str, location: ir.Location) -> None:
    for name, tensor in outputs.items():
        op = tensor.ssa.owner if tensor.ssa else None
        if isinstance(op, ir.OpView) and len(op.results) == 1 and op.location == location:
            op.operation.location = node_location(node, name)
