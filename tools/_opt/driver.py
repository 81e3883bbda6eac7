"""Parses each part of the input, runs the passes on it, and reports what they say."""

import re
import sys
import time
import traceback
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from mlir import ir

from berth._driver.diagnostics import Diagnostic, Source, from_mlir, from_pass
from berth._driver.stages import first_pass, passes_from
from berth._errors import Error
from berth._ir.ops import create_context
from berth.passes._pipeline import GRAPH
from berth.passes._steps import PassStep, parse_steps
from berth.passes._support import PassError

from .._cli.text import printable_lines
from .expectations import unexpected


def run(source: Source, steps: Sequence[PassStep | None], options: Namespace) -> int:
    """Returns the exit status."""
    driver, outputs, failed = _Driver(steps, options), [], False
    for part in source.split() if options.split_input_file else [source]:
        output, diagnostics = driver.process(part)
        if options.verify_diagnostics:
            diagnostics = unexpected(part, diagnostics)
        for diagnostic in diagnostics:
            print(printable_lines(diagnostic.format(part)), file=sys.stderr)
        failed |= any(diagnostic.severity == "error" for diagnostic in diagnostics)
        outputs.append(output)
    text = "\n// -----\n".join(outputs)
    if options.output == "-":
        sys.stdout.write(text)
    elif not failed:
        Path(options.output).write_text(text, encoding="utf-8")
    if options.mlir_timing:
        driver.report_times()
    return int(failed)


def _is_among(step: PassStep, names: str | None) -> bool:
    """Whether one of these names, which stand between commas, is that of the step's pass."""
    return not set(re.findall(r"[\w-]+", step.name)).isdisjoint((names or "").split(","))


class _Driver:
    def __init__(self, steps: Sequence[PassStep | None], options: Namespace) -> None:
        self._steps, self._options = steps, options
        self._seconds: dict[str, float] = defaultdict(float)
        self._stage = ""
        self._diagnostics: list[Diagnostic] = []
        self._context = create_context()
        self._context.allow_unregistered_dialects = options.allow_unregistered_dialect
        self._context.attach_diagnostic_handler(self._collect)

    def process(self, source: Source) -> tuple[str, list[Diagnostic]]:
        """The IR after the passes, which is empty if one of them failed, and the diagnostics."""
        self._diagnostics, output = [], ""
        try:
            with self._context, ir.Location.unknown():
                output = self._transform(source)
        except Exception as error:
            if self._options.traceback:
                traceback.print_exc()
            self._diagnostics += self._explain(error, source)
        return output, self._diagnostics

    def report_times(self) -> None:
        total = sum(self._seconds.values())
        rule = f"==={'-' * 73}==="
        lines = [rule, "... Execution time report ...".center(len(rule)).rstrip(), rule]
        lines += [f"  Total Execution Time: {total:.4f} seconds", ""]
        lines += ["  ----Wall Time----  ----Name----"]
        for name, seconds in (*self._seconds.items(), ("Total", total)):
            lines.append(f"  {seconds:8.4f} ({100 * seconds / total:5.1f}%)  {name}")
        print("\n".join(lines), file=sys.stderr)

    def _transform(self, source: Source) -> str:
        with self._timed("Parser"):
            module = ir.Module.parse(source.text)
        if self._options.target:
            module.operation.attributes["berth.target"] = ir.StringAttr.get(self._options.target)
        options = self._options
        for step in self._steps_for(module.operation):
            if options.mlir_print_ir_before_all or _is_among(step, options.mlir_print_ir_before):
                self._dump(f"Before {step.name}", module, source)
            with self._timed(step.name):
                step.run(module.operation)
            if options.mlir_print_ir_after_all or _is_among(step, options.mlir_print_ir_after):
                self._dump(f"After {step.name}", module, source)
            with self._timed("Verifier"):
                module.operation.verify()
        with self._timed("Output"):
            return self._print(module, source)

    def _steps_for(self, module: ir.Operation) -> Iterator[PassStep]:
        for step in self._steps:
            if step:
                yield step
                continue
            passes = passes_from(first_pass(module))
            start = "import-linalg" if passes[0] in GRAPH else "verify-stage"
            yield from (each for name in (start, *passes) for each in parse_steps(name))

    def _print(self, module: ir.Module, source: Source) -> str:
        text = module.operation.get_asm(
            enable_debug_info=self._options.mlir_print_debuginfo,
            print_generic_op_form=self._options.mlir_print_op_generic,
            use_local_scope=self._options.mlir_print_local_scope,
        )
        if self._options.mlir_print_debuginfo:
            text = source.name_locations(text)
        return text.rstrip("\n") + "\n"

    def _dump(self, title: str, module: ir.Module, source: Source) -> None:
        heading = f"// -----// IR Dump {title} //----- //"
        print(heading, self._print(module, source), sep="\n", file=sys.stderr)

    @contextmanager
    def _timed(self, stage: str) -> Iterator[None]:
        self._stage, start = stage, time.perf_counter()
        try:
            yield
        finally:
            self._seconds[stage] += time.perf_counter() - start

    def _collect(self, diagnostic: ir.Diagnostic) -> bool:
        self._diagnostics += from_mlir(diagnostic)
        return True

    def _explain(self, error: Exception, source: Source) -> list[Diagnostic]:
        if isinstance(error, PassError):
            return list(from_pass(error))
        if isinstance(error, ir.MLIRError) and error.error_diagnostics:
            return [d for captured in error.error_diagnostics for d in from_mlir(captured)]
        reason = str(error) if isinstance(error, Error) else f"{error!r} (see --traceback)"
        # Nothing says which op is at fault, so point to where the IR starts.
        lines = enumerate(map(str.strip, source.lines), 1)
        first = next((n for n, line in lines if line and not line.startswith("//")), 1)
        return [Diagnostic("error", f"{self._stage} can't process this IR: {reason}", first)]
