"""Compiles an ONNX model to an artifact, which runs without the compiler.

examples:
  berth compile model.onnx -o model.berth
  berth compile bert.onnx --target gfx942 --dim batch=1 --dim sequence=64,128 -o bert.berth
  berth compile model.onnx --shape image=1x3x224x224 --dump-ir stages -o model.berth
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from .arguments import add_model
from .files import choose_output, make_folder
from .opening import build_program, require_model
from .text import count_text, size_text


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser, or_artifact=False)
    parser.add_argument("-o", "--output", required=True, metavar="OUT.berth")
    parser.add_argument("--dump-ir", type=Path, metavar="DIR", help="write the IR after each pass")
    parser.add_argument(
        "--disable-pass", action="append", default=[], metavar="NAME", help="leave a pass out"
    )


def main(options: Namespace) -> None:
    require_model(options.model, "compiling")
    path = choose_output(options.output, [".berth"], options.model)
    program = build_program(options, options.dump_ir, tuple(options.disable_pass))
    make_folder(path.parent)
    program.save(path)
    report = program.report()
    memory = {name: size_text(nbytes) for name, nbytes in report["memory"].items()}
    print(
        f"{path}: {program.target}, {count_text(len(report['variants']), 'variant')}, "
        f"{count_text(report['launches'], 'launch')}, weights {memory['weight_bytes']}, "
        f"arena {memory['arena_bytes']} ({memory['unshared_bytes']} without reuse)"
    )
