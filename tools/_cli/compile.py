"""Compiles an ONNX model to an artifact, which runs without the compiler.

examples:
  berth compile model.onnx -o model.berth
  berth compile bert.onnx --target gfx942 --dim batch=1 --dim sequence=64,128 -o bert.berth
  berth compile model.onnx --shape image=1x3x224x224 --dump-ir stages -o model.berth
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from .arguments import add_model
from .files import check_output
from .opening import build_program, require_model
from .text import count_text, size_text


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser, or_artifact=False)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT.berth")
    parser.add_argument("--dump-ir", type=Path, metavar="DIR", help="write the IR after each pass")
    parser.add_argument(
        "--disable-pass", action="append", default=[], metavar="NAME", help="leave a pass out"
    )


def main(options: Namespace) -> None:
    require_model(options.model, "compiling")
    check_output(options.output, options.model)
    program = build_program(options, options.dump_ir, tuple(options.disable_pass))
    program.save(options.output)
    report = program.report()
    memory = {name: size_text(nbytes) for name, nbytes in report["memory"].items()}
    print(
        f"{options.output}: {program.target}, {count_text(len(report['variants']), 'variant')}, "
        f"{count_text(report['launches'], 'launch')}, weights {memory['weight_bytes']}, "
        f"arena {memory['arena_bytes']} ({memory['unshared_bytes']} without reuse)"
    )
