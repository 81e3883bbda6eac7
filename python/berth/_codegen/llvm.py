"""From the `llvm` dialect to object files, with the LLVM in llvmlite."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

from llvmlite import binding
from mlir import ir
from mlir.dialects import llvm

from .._errors import CompilerError
from .forking import forked_map

# For less LLVM IR than this, starting a process costs more than it saves.
_CHARACTERS_PER_PROCESS = 30_000


@dataclass(frozen=True)
class LlvmTarget:
    triple: str
    cpu: str
    features: str = ""
    level: int = 2


@dataclass(frozen=True)
class MachineObject:
    optimized_ir: str
    data: bytes


def translate(module: ir.OpView) -> str:
    """The LLVM IR of a `builtin.module` or `gpu.module`."""

    # The translation crashes on an op that it doesn't know.
    def check(op: ir.Operation) -> ir.WalkResult:
        if not op.name.startswith(("llvm.", "rocdl.")) and op != module.operation:
            unlowered.append(op.name)
        return ir.WalkResult.ADVANCE

    unlowered: list[str] = []
    module.operation.walk(check)
    if unlowered:
        raise CompilerError(f"{unlowered[0]} in kernel {module.sym_name} was not lowered to LLVM")
    return llvm.translate_module_to_llvmir(module.operation)


def compile_objects(modules: Sequence[str], target: LlvmTarget) -> list[MachineObject]:
    """Optimises and compiles each module, on as many cores as the work is worth."""
    compile_one = partial(_compile_object, target=target)
    worthwhile = sum(map(len, modules)) // _CHARACTERS_PER_PROCESS
    target_machine(target)
    # llvmlite lets one thread into LLVM at a time, so the workers are processes.
    longest_first = sorted(modules, key=len, reverse=True)
    try:
        done = dict(
            zip(longest_first, forked_map(compile_one, longest_first, worthwhile), strict=True)
        )
    except ChildProcessError:
        raise CompilerError(f"LLVM crashed while it compiled for {target.cpu}") from None
    return [done[module] for module in modules]


@cache
def target_machine(target: LlvmTarget) -> binding.TargetMachine:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=target.level, reloc="pic", codemodel="small"
    )


def _compile_object(text: str, target: LlvmTarget) -> MachineObject:
    machine = target_machine(target)
    with binding.create_context() as context, binding.parse_assembly(text, context) as module:
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        options = binding.create_pipeline_tuning_options(speed_level=target.level)
        # The emitters have vectorised and unrolled all that pays.
        options.loop_vectorization = options.slp_vectorization = False
        options.loop_interleaving = options.loop_unrolling = False
        builder = binding.create_pass_builder(machine, options)
        builder.getModulePassManager().run(module, builder)
        return MachineObject(str(module), machine.emit_object(module))
