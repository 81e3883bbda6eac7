"""Compares a model's outputs with a reference. On a mismatch, names the first kernel that differs.

An element may be off by A plus R times the output's largest magnitude. Integers must be equal
unless a tolerance is given. The exit status is 3 for a mismatch.

examples:
  berth verify model.onnx
  berth verify model.onnx --inputs in.npz --against onnxruntime
  berth verify model.onnx --target gfx942 --device sim --rtol 1e-3
"""

from argparse import ArgumentParser, Namespace

import numpy as np

from berth._api import hooks
from berth._plan import SEED_INPUT, Launch, Variant, launches
from berth._runtime.names import quoted

from .arguments import add_model, add_session, amount
from .comparison import Divergence, compare, first_divergence
from .opening import open_session, require_onnx
from .references import NAMES, reference_values, require_onnxruntime
from .tables import print_table
from .text import nodes_text, note, printable, progress
from .tolerance import COARSE_RTOL, RTOL, choose_tolerance

_MISMATCH = 3
_MOST_NODES = 20


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser, or_artifact=False)
    add_session(parser)
    parser.add_argument(
        "--against",
        choices=NAMES,
        default="reference",
        help="ONNX's reference evaluator (the default), or ONNX Runtime, which is much faster",
    )
    usual = f"default: {RTOL}, or {COARSE_RTOL} for a model with 16-bit floats or quantisation"
    parser.add_argument("--rtol", type=amount, metavar="R", help=usual)
    parser.add_argument("--atol", type=amount, metavar="A", help="default: 0")


def main(options: Namespace) -> int:
    require_onnx(options.model, "verifying")
    if options.against == "onnxruntime":
        require_onnxruntime()
    with open_session(options) as (session, feed):
        variant, reference = hooks.variant_for(session, feed), NAMES[options.against]
        tolerance, reason = choose_tolerance(options)
        names = [output.name for output in session.get_outputs()]

        def reference_for(wanted: list[str]) -> dict[str, np.ndarray]:
            whole = hooks.whole_feed(session, feed)
            found = reference_values(options.against, options.model, whole, wanted)
            return hooks.output_parts(session, found)

        with progress("Running") as step:
            given = dict(zip(names, session.run(None, feed), strict=True))
            outputs = hooks.output_parts(session, given)
            step(reference)
            expected = reference_for(names)
        if outputs.keys() != expected.keys():
            print(
                printable(f"MISMATCH. The outputs are {quoted(outputs)}, not {quoted(expected)}.")
            )
            return _MISMATCH
        results = {name: compare(outputs[name], expected[name], tolerance) for name in outputs}
        rows = [
            (name, f"{each.largest:.3g}", f"{each.allowed:.3g}", each.complaint or "matches")
            for name, each in results.items()
        ]
        title = f"{session.target} on {session.device}, against {reference}"
        print_table(title, ("Output", ">Largest error", ">Allowed", "Result"), rows)
        print(f"Allowed: {tolerance}, {reason}.")
        if not any(result.complaint for result in results.values()):
            print("All outputs match.")
            return 0
        if any(spec.name == SEED_INPUT for spec in variant.inputs):
            note("the model draws random numbers, and no two runtimes draw the same ones")
        with progress("Looking for the first kernel that differs"):
            values = [o.value for launch in launches(variant.commands) for o in launch.operands]
            expected = reference_for(names + values)
            divergence = first_divergence(session, feed, expected, tolerance)
    print(*map(printable, _explain(divergence, variant)), sep="\n")
    return _MISMATCH


def _explain(divergence: Divergence | None, variant: Variant) -> list[str]:
    def describe(launch: Launch) -> str:
        nodes = nodes_text([repr(node) for node in launch.nodes], _MOST_NODES) or "none"
        return f"{variant.kernels[launch.kernel].name} (launch {launch.step}), ONNX nodes: {nodes}"

    if divergence is None:
        return ["MISMATCH, but no kernel differed when the program ran again, launch by launch."]
    lines = [
        f"MISMATCH. The first kernel that differs is {describe(divergence.launch)}",
        f"In its result {divergence.value!r}, {divergence.complaint}.",
    ]
    if divergence.unchecked:
        lines.append("It reads what these wrote, which the reference has no value for:")
    return lines + [f"  {describe(launch)}" for launch in divergence.unchecked]
