"""Running totals: each thread combines a few neighbours, and the workgroup scans their totals."""

from itertools import accumulate

from ...._ir.control import when
from ...._ir.scalar import Scalar, constant, select
from ...serial import Scan
from ..workgroup import Workgroup
from .base import LineEmitter, Step


class ScanEmitter(LineEmitter[Scan]):
    name = "scan"

    def emit_group(self, group: Workgroup) -> None:
        scan, evaluator, line = self.kernel, group.evaluator, self.line(group, group.id)
        assert scan.combiner
        combine = scan.combiner.combine
        identity = constant(scan.combiner.identity, scan.op.result.type.element_type)

        def take_round(steps: list[Step], carried: list[Scalar]) -> list[Scalar]:
            (carry,) = carried
            positions = [scan.at_step(line, evaluator.variable(at, scan.length)) for at, _ in steps]
            elements = [
                select(exists, evaluator.element(scan.op.input, position), identity)
                for position, (_, exists) in zip(positions, steps, strict=True)
            ]
            own = [identity, *accumulate(elements, combine)]
            before, whole = group.scan(own[-1], combine, identity)
            start = combine(carry, before.cast(carry.element)).cast(identity.element)
            totals = own[:-1] if scan.op.exclusive else own[1:]
            for position, (_, exists), total in zip(positions, steps, totals, strict=True):
                with when(exists):
                    evaluator.store(0, position, combine(start, total))
            return [combine(carry, whole.cast(carry.element))]

        self.sweep(group, [scan.start()], take_round)
