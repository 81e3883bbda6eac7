"""Compiles an ONNX model or an MLIR file to an artifact, which runs without the compiler.

A dimension that the model leaves open stays open, unless --dim or --shape fixes it.

examples:
  berth compile model.onnx -o model.berth
  berth compile bert.onnx --target gfx942 --dim batch=1 --dim sequence=1..512 -o bert.berth
  berth compile model.onnx --shape image=1x3x224x224 --dump-ir stages -o model.berth
  berth compile stages/05-bufferize.mlir --from-pass adjust-allocation -o model.berth
"""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from berth import InputError, Program
from berth._compiler import toolchain

from .arguments import add_model
from .files import choose_output, make_folder
from .opening import build_program, chosen_target, require_model
from .text import count_text, note, progress, size_text

_USUAL_PLACE = "adjust-allocation"  # from here on, the program's buffers are as they will stay


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser, or_artifact=False)
    parser.add_argument("-o", "--output", required=True, metavar="OUT.berth")
    parser.add_argument(
        "--for-generation", action="store_true", help="as `berth generate` does: last logits only"
    )
    parser.add_argument("--dump-ir", type=Path, metavar="DIR", help="write the IR after each pass")
    parser.add_argument(
        "--disable-pass", action="append", default=[], metavar="NAME", help="leave a pass out"
    )
    parser.add_argument(
        "--from-pass", default="", metavar="NAME", help="the first pass to run on an .mlir file"
    )
    parser.add_argument(
        "--load-pass-plugin",
        type=Path,
        action="append",
        default=[],
        metavar="FILE.py",
        help="run a Python file that registers passes of its own",
    )
    parser.add_argument(
        "--pass-after",
        type=_placed_pass,
        action="append",
        default=[],
        metavar="PASS=NAME",
        help=f"run the pass NAME after PASS (default: a plugin's passes after {_USUAL_PLACE})",
    )


def main(options: Namespace) -> None:
    require_model(options.model, "compiling")
    path = choose_output(options.output, [".berth"], options.model)
    if options.load_pass_plugin or options.pass_after:
        if options.for_generation:
            raise InputError("--for-generation doesn't work with passes of your own")
        program = _build_with_more_passes(options)
    else:
        program = build_program(
            options,
            dump_ir=options.dump_ir,
            disabled_passes=tuple(options.disable_pass),
            from_pass=options.from_pass,
            for_generation=options.for_generation,
        )
    make_folder(path.parent)
    program.save(path)
    report = program.report()
    memory = {name: size_text(nbytes) for name, nbytes in report["memory"].items()}
    sizes = ", ".join(f"{dim['name']}={dim['size']}" for dim in report["dims"])
    print(
        f"{path}: {program.target}, {count_text(len(report['variants']), 'variant')}, "
        f"{count_text(report['launches'], 'launch')}, weights {memory['weight_bytes']}, "
        f"arena {memory['arena_bytes']} ({memory['unshared_bytes']} without reuse)"
        + (f" at {sizes}" if sizes else "")
    )
    for pinned in report["pinned"]:
        note(f"node {pinned['node']!r} pins the dimension {pinned['dim']!r} to one size")


def _placed_pass(text: str) -> tuple[str, str]:
    place, _, name = text.partition("=")
    if not name:
        raise ArgumentTypeError(f"can't read {text!r}; write it as in {_USUAL_PLACE}=my-pass")
    return place, name


def _build_with_more_passes(options: Namespace) -> Program:
    """In this process, where the plugins' passes are, and so without the cache."""
    toolchain.require()
    from berth._api.scripting import ScriptedModel
    from berth._driver.compile import choose_passes
    from berth.passes._registry import load_plugin

    own = [name for plugin in options.load_pass_plugin for name in load_plugin(plugin)]
    target = chosen_target(options) or "cpu"
    scripted = ScriptedModel(options.model, target, options.shapes, options.dims)
    usual = choose_passes(scripted.model, options.disable_pass, options.from_pass)
    placed = options.pass_after or [(_USUAL_PLACE, name) for name in own]
    if missing := [place for place, _ in placed if place not in usual]:
        raise InputError(
            f"this compile runs no pass {missing[0]!r}; give --pass-after one of {', '.join(usual)}"
        )
    if own and not options.pass_after:
        note(f"running {', '.join(own)} after {_USUAL_PLACE}; --pass-after chooses another place")
    passes = [
        each for name in usual for each in (name, *(new for place, new in placed if place == name))
    ]
    with progress(f"Compiling {options.model.name}") as step:
        return scripted.compile(
            passes, precision=options.precision, dump_ir=options.dump_ir, progress=step
        )
