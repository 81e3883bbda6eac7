"""Compiles retargeted modules into a library for this machine. Runs as a process of its own."""

import os
import pickle
import signal
import sys
from functools import cache

from llvmlite import binding

from ..._errors import ArtifactError, Error, UnsupportedError
from ..._runtime.devices.sim.translator import Request
from ..linker import link
from .retarget import retarget

# The x86 back end calls these, and C runtimes before GCC 13 lack them.
_BFLOAT_ROUNDING = """
define hidden bfloat @__truncsfbf2(float %x) {
  %bits = bitcast float %x to i32
  %high = lshr i32 %bits, 16
  %is_odd = and i32 %high, 1
  %half = add i32 %is_odd, u0x7fff
  %sum = add i32 %bits, %half
  %rounded = lshr i32 %sum, 16
  %quiet = or i32 %high, u0x40
  %is_nan = fcmp uno float %x, %x
  %chosen = select i1 %is_nan, i32 %quiet, i32 %rounded
  %narrow = trunc i32 %chosen to i16
  %result = bitcast i16 %narrow to bfloat
  ret bfloat %result
}

; Rounds to odd first: that keeps a sticky bit, so rounding twice does no harm.
define hidden bfloat @__truncdfbf2(double %x) {
  %bits = bitcast double %x to i64
  %low = and i64 %bits, u0x1fffffff
  %carry = add i64 %low, u0x1fffffff
  %sticky = or i64 %bits, %carry
  %odd = and i64 %sticky, u0xffffffffe0000000
  %short = bitcast i64 %odd to double
  %float = fptrunc double %short to float
  %result = call bfloat @__truncsfbf2(float %float)
  ret bfloat %result
}
"""

# Their conversion to bf16 flushes subnormal numbers to zero, and the GPU's does not.
_UNFAITHFUL_FEATURES = ("avx512bf16", "avxneconvert")


def build_library(request: Request) -> bytes:
    machine = _host_machine(request.optimize)
    with (
        binding.create_context() as context,
        binding.parse_assembly(_BFLOAT_ROUNDING, context) as whole,
    ):
        whole.triple, whole.data_layout = machine.triple, str(machine.target_data)
        for text in request.modules:
            whole.link_in(_host_module(text, request, machine, context))
        if request.optimize:
            passes = binding.create_new_module_pass_manager()
            passes.add_always_inliner_pass()
            options = binding.create_pipeline_tuning_options(speed_level=0)
            passes.run(whole, binding.create_pass_builder(machine, options))
        code = machine.emit_object(whole)
    # The process supplies the C library's functions.
    return link([code], [request.runtime_path])


def _host_module(
    text: str, request: Request, machine: binding.TargetMachine, context: binding.ContextRef
) -> binding.ModuleRef:
    try:
        original = binding.parse_assembly(text, context)
    except RuntimeError as error:
        raise ArtifactError(f"the program's LLVM IR is damaged: {error}") from None
    with original:
        lds_sizes = {
            variable.name: machine.target_data.get_abi_size(variable.global_value_type)
            for variable in original.global_variables
            if str(variable.type) == "ptr addrspace(3)"
        }
        try:
            retargeted = retarget(str(original), lds_sizes, request.target, request.check_memory)
        except NotImplementedError as missing:
            kernels = ", ".join(each.name for each in original.functions if not each.is_declaration)
            raise UnsupportedError(f"the simulator can't run {missing}, in {kernels}") from None
    module = binding.parse_assembly(retargeted, context)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    return module


@cache
def _host_machine(optimize: bool) -> binding.TargetMachine:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = binding.get_host_cpu_features()
    switched_off = [f"-{name}" for name in _UNFAITHFUL_FEATURES if name in features]
    return binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        cpu=binding.get_host_cpu_name(),
        features=",".join([features.flatten(), *switched_off]),  # the last word counts
        opt=int(optimize),
        reloc="pic",
        codemodel="small",
    )


def serve() -> None:
    """Answers each request with a library or an error, until its parent closes the pipe."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    requests = os.fdopen(sys.stdin.fileno(), "rb")
    while requests.peek(1):
        answer: bytes | Error
        try:
            answer = build_library(pickle.load(requests))
        except Error as error:
            answer = error
        pickle.dump(answer, answers)
        answers.flush()
