"""Running a model."""

import copy
import itertools
import os
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from .._errors import InputError, OutOfMemoryError
from .._plan import DeclaredTensor, Metadata
from .._runtime.containers import put_together
from .._runtime.destinations import check_destination, late_outputs, read_destinations
from .._runtime.device_tensor import DeviceTensor, stream_handle
from .._runtime.devices.base import Observer
from .._runtime.dtypes import onnx_type
from .._runtime.environment import Environment
from .._runtime.feeds import Feeds, required_inputs
from .._runtime.loaded import LoadedVariant
from .._runtime.names import unknown_name
from .._runtime.plan import Sizes
from .._runtime.run import Run
from .._runtime.state.pairs import find_pairs, usual_pairs
from .._runtime.state.shortcut import Shortcut
from .._runtime.state.state import State
from .._runtime.state.step import Step
from .._runtime.variants import Lease
from .opening import open_loader

if TYPE_CHECKING:
    from .dimensions import DimChoices


@dataclass(frozen=True)
class TensorInfo:
    """An input or output. A dimension is a size, a name, or None if nothing is known of it."""

    name: str
    type: str
    shape: list[int | str | None]  # as in ONNX Runtime, empty too if the rank is unknown

    @classmethod
    def _of(cls, tensor: DeclaredTensor) -> Self:
        kind = f"seq({onnx_type(tensor.dtype)})" if tensor.is_sequence else onnx_type(tensor.dtype)
        kind = f"optional({kind})" if tensor.is_optional else kind
        return cls(tensor.name, kind, list(tensor.shape or ()))


class Session:
    """Runs a model, a `Program` or an artifact on one device. docs/api.md has the details."""

    def __init__(
        self,
        model: Any,
        *,
        target: str | None = None,
        device: str | None = None,
        threads: int | None = None,
        env: Environment | None = None,
        dims: "DimChoices | None" = None,
        on_new_shape: Literal["compile", "error"] = "compile",
        check_memory: bool = False,
        precision: Literal["bf16"] | None = None,
        seed: int | None = None,
    ) -> None:
        if on_new_shape not in ("compile", "error"):
            raise InputError(f'on_new_shape must be "compile" or "error", not {on_new_shape!r}')
        if not isinstance(env, Environment | None):
            raise InputError(f"env must be a berth.Environment, not a {type(env).__name__}")
        if not isinstance(dims, Mapping | None):
            raise InputError(f"dims must map dimension names to sizes, but is {dims!r}")
        if not isinstance(seed, int | np.integer | None):
            raise InputError(f"seed must be an integer or None, not {seed!r}")
        seed = int.from_bytes(os.urandom(8)) if seed is None else int(seed) % 2**64
        environment = env or Environment(threads=threads)
        loader = open_loader(model, target, device, environment, threads, check_memory, precision)
        self._loader = loader
        self._variants = loader.variants
        self._feeds = Feeds(loader.inputs, loader.device.name, seed)
        self._run_numbers = itertools.count()
        self._gives_containers = any(tensor.is_container for tensor in loader.outputs)
        self._output_numbers = {t.name: number for number, t in enumerate(loader.outputs)}
        self._states: weakref.WeakSet[State] = weakref.WeakSet()
        self._close = weakref.finalize(self, loader.close)
        self._close.atexit = False  # a daemon thread may still be in a run
        try:
            loader.prepare(dims or {}, may_compile_later=on_new_shape == "compile")
        except BaseException:
            self.close()
            raise

    @property
    def target(self) -> str:
        return self._loader.target

    @property
    def device(self) -> str:
        return self._loader.device.name

    def get_inputs(self) -> list[TensorInfo]:
        """The inputs that a feed must have."""
        return [TensorInfo._of(tensor) for tensor in required_inputs(self._loader.inputs)]

    def get_overridable_initializers(self) -> list[TensorInfo]:
        """The inputs that a feed may have."""
        return [TensorInfo._of(tensor) for tensor in self._loader.inputs if tensor.has_default]

    def get_outputs(self) -> list[TensorInfo]:
        return [TensorInfo._of(tensor) for tensor in self._loader.outputs]

    def get_modelmeta(self) -> Metadata:
        """What the model says of itself, such as its `custom_metadata_map`."""
        return copy.deepcopy(self._loader.metadata)

    def new_state(
        self,
        capacity: int | None = None,
        batch: int = 1,
        pairs: Mapping[str, str] | None = None,
    ) -> State:
        """For runs in which some outputs become the next run's inputs, without a copy.

        `pairs` maps those inputs to those outputs; by default each `past` to its `present`.
        `capacity` is the most rows, such as tokens, to which they may grow.
        """
        loader = self._loader
        names = usual_pairs(loader.inputs, loader.outputs) if pairs is None else pairs
        if not (found := find_pairs(loader.inputs, loader.outputs, loader.prepared, names)):
            raise InputError(
                "a state needs pairs={input: output}, since no input's name has a `past` "
                "where an output's has a `present`"
            )
        self._states.add(state := State(self, found, loader.open_placement(), capacity, batch))
        return state

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: object = None,
        *,
        out: Mapping[str, Any] | None = None,
        stream: Any = None,
        state: State | None = None,
    ) -> list[Any]:
        """The outputs named, or all of them. Those in `out` are written to the caller's arrays.

        Of `run_options`, which is for code written for ONNX Runtime, only `terminate` counts.
        `stream` is a HIP stream; if all tensors are on the GPU, the run then doesn't wait.
        `state` gives the inputs of its pairs, and keeps their outputs if the run succeeds.
        """
        wanted = None if output_names is None else self._find_outputs(output_names)
        handle = None if stream is None else stream_handle(stream, self.device)
        try:
            if state is None:
                outputs = self._run(input_feed, out, run_options, None, handle)
            else:
                with self._own(state)._lock:
                    outputs = []
                    if out is None and handle is None and not self._gives_containers:
                        outputs = self._repeat_step(state, wanted, input_feed, run_options)
                    outputs = outputs or self._run_step(
                        state, output_names, input_feed, out, run_options, handle
                    )
        except MemoryError as error:
            raise OutOfMemoryError(f"there is no room for this run's arrays: {error}") from None
        return [outputs[number] for number in wanted] if wanted else outputs

    def close(self) -> None:
        """Gives back its memory and its states', once the runs that are under way have ended."""
        self._close()
        for state in list(self._states):
            state.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise InputError("a Session can't be pickled or copied; pass its Program or model instead")

    def _own(self, state: object) -> State:
        if not isinstance(state, State) or state._session is not self:
            raise InputError("state must come from this session's new_state")
        return state

    def _find_outputs(self, names: Sequence[str]) -> list[int]:
        try:
            if not isinstance(names, str | dict):
                return [self._output_numbers[name] for name in names]
        except KeyError as error:
            raise unknown_name("output", error.args[0], self._output_numbers) from None
        except TypeError:
            pass
        raise InputError(f"output_names must be a list of names or None, not {names!r:.60}")

    def _run(
        self,
        feed: Mapping[str, Any],
        out: Mapping[str, Any] | None,
        options: object,
        observer: Observer | None,
        stream: int | None = None,
    ) -> list[Any]:
        arrays, signature = self._feeds.read(feed, stream, next(self._run_numbers))
        run = Run() if options is None and stream is None else _new_run(options, stream)
        match = None
        try:
            match = self._variants.acquire(signature, arrays, run)
            lease, sizes = match = match or self._loader.serve(signature, arrays, run)
            loaded = lease.loaded
            if out is not None:
                destinations = read_destinations(out, sizes, feed, self.device, stream)
                outputs = _run_into(loaded, sizes, arrays, out, destinations, run, observer)
            else:
                outputs = loaded.new_outputs(sizes)
                loaded.run(sizes, arrays, outputs, run, observer)
            return self._wholes(loaded, outputs) if self._gives_containers else outputs
        finally:
            run.is_active = False
            if match:
                self._end(run, match[0])

    def _repeat_step(
        self, state: State, wanted: Sequence[int] | None, feed: Mapping[str, Any], options: object
    ) -> list[np.ndarray]:
        """No outputs if the state has no shortcut for this run."""
        shortcut, holding = state._shortcut, state._holding
        if not shortcut or (arrays := shortcut.read(holding, wanted, feed)) is None:
            return []
        run, outputs = _new_run(options, None), list[np.ndarray]()
        try:
            if self._variants.acquire_if_first(shortcut.lease, arrays, run):
                done = shortcut.run(holding, state.capacity, arrays, run)
                outputs, state._holding = done or (outputs, holding)
            return outputs
        finally:
            run.is_active = False
            self._end(run, shortcut.lease)

    def _run_step(
        self,
        state: State,
        wanted: Sequence[str] | None,
        feed: Mapping[str, Any],
        out: Mapping[str, Any] | None,
        options: object,
        stream: int | None,
    ) -> list[Any]:
        step, number = Step(state), next(self._run_numbers)
        arrays, _ = self._feeds.read(step.completed(feed), stream, number)
        run, match = _new_run(options, stream), None
        try:
            if match := step.resume(self._variants, arrays, run):
                sizes = match[1]
            else:
                step.untie()
                arrays, signature = self._feeds.read(step.completed(feed), stream, number)
                match = self._variants.acquire(signature, arrays, run)
                match = match or self._loader.serve(signature, arrays, run)
                sizes = step.tie(match[1], arrays)
            given = {} if out is None else read_destinations(out, sizes, feed, self.device, stream)
            places = step.place(sizes, arrays, given)
            out = {**(out or {}), **places}
            outputs = _run_into(match[0].loaded, sizes, arrays, out, given | places, run, None)
            step.finish(sizes, outputs, wanted)
            if not (state._shortcut and state._shortcut.is_for(match[0], state._holding)):
                state._shortcut = Shortcut.after(match[0], state._holding, self._feeds)
            return self._wholes(match[0].loaded, outputs) if self._gives_containers else outputs
        finally:
            run.is_active = False
            if match:
                self._end(run, match[0])

    def _wholes(self, loaded: LoadedVariant, parts: list[np.ndarray]) -> list[Any]:
        names = (spec.name for spec in loaded.variant.outputs)
        return put_together(self._loader.outputs, dict(zip(names, parts, strict=True)))

    def _end(self, run: Run, lease: Lease) -> None:
        try:
            if run.borrowed:
                lease.loaded.memory.take_back(run)
        finally:
            self._variants.release(lease, run)


def _new_run(options: object, stream: int | None) -> Run:
    run = Run()
    run.options, run.stream = options, stream
    run.check_wanted()
    return run


def _run_into(
    loaded: LoadedVariant,
    sizes: Sizes,
    feeds: Mapping[str, np.ndarray],
    out: Mapping[str, Any],
    destinations: Mapping[str, Any],
    run: Run,
    observer: Observer | None,
) -> list[np.ndarray]:
    """Kernels write straight to a destination that is dense; any other gets a copy."""
    late = late_outputs(sizes)
    direct = {
        name: array
        for name, array in destinations.items()
        if name not in late
        if isinstance(array, DeviceTensor) or (array.flags.c_contiguous and array.flags.aligned)
    }
    names = [spec.name for spec in loaded.variant.outputs]
    # A model may list an output twice, and kernels take their destinations to be distinct.
    written = [
        direct.pop(name) if name in direct else loaded.new_output(sizes, number)
        for number, name in enumerate(names)
    ]
    loaded.run(sizes, feeds, written, run, observer)
    outputs = [destinations.get(name, array) for name, array in zip(names, written, strict=True)]
    for number, (output, array) in enumerate(zip(outputs, written, strict=True)):
        if names[number] in late:
            spec = replace(loaded.variant.outputs[number], shape=array.shape)
            check_destination(f"out[{spec.name!r}]", output, spec)
        if isinstance(output, DeviceTensor):
            if names[number] in late:
                loaded.memory.device.upload(output.address, array.ctypes.data, array.nbytes)
            outputs[number] = out[names[number]]
        elif output is not array:
            output[...] = array
    return outputs
