"""Runs a model or an artifact once, and summarises its outputs.

examples:
  berth run model.onnx --inputs in.npz -o out.npz
  berth run model.berth --threads 2
  berth run model.onnx --target gfx942 --device sim --dim batch=1
"""

from argparse import ArgumentParser, Namespace

import numpy as np

from berth import InputError
from berth._api import hooks
from berth._runtime.names import shape_text

from .arguments import add_model, add_session
from .arrays import SUFFIXES, write_arrays, write_into_folder
from .files import choose_output, is_folder
from .opening import open_session
from .tables import print_table


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser, or_artifact=True)
    add_session(parser)
    parser.add_argument(
        "-o", "--output", metavar="OUT", help="save the outputs: .npz, .npy, .json or a folder"
    )
    parser.add_argument(
        "--check-memory", action="store_true", help="poison each buffer and guard its ends"
    )


def main(options: Namespace) -> None:
    path = options.output and choose_output(
        options.output, SUFFIXES, options.model, *options.inputs
    )
    with open_session(options, check_memory=options.check_memory) as (session, feed):
        names = [output.name for output in session.get_outputs()]
        outputs = hooks.output_parts(
            session, dict(zip(names, session.run(None, feed), strict=True))
        )
        if path and path.suffix.lower() == ".npy" and len(outputs) > 1:
            raise InputError(
                f"an .npy file holds one array, but the model has {len(outputs)} outputs; "
                "name an .npz file or a folder"
            )
        title = f"Outputs on {session.device}" + ("" if options.inputs else ", for made-up inputs")
    if path and is_folder(options.output):
        write_into_folder(path.parent, outputs)
    elif path:
        write_arrays(path, outputs)
    rows = [(name, a.dtype, shape_text(a.shape), *_figures(a)) for name, a in outputs.items()]
    print_table(title, ("Name", "Type", "Shape", ">Least", ">Mean", ">Greatest"), rows)


def _figures(array: np.ndarray) -> list[str]:
    if not array.size:
        return ["", "", ""]
    with np.errstate(all="ignore"):
        figures = array.min(), array.mean(dtype=np.float64), array.max()
    return [f"{float(figure):.6g}" for figure in figures]
