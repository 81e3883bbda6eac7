"""A variant's plan in the native interpreter, and the sizes that it binds for a run."""

import ctypes
import struct
import weakref
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate, pairwise

from .._plan import Variant
from .._sizes import Axis, Size
from . import native
from .flat_plan import FlatPlan

_NOT_THIS_VARIANT = -1

# A variant's growths, each as the names of its input and output, and its axis.
Growing = tuple[tuple[str, str, int], ...]


class Plan:
    def __init__(self, variant: Variant) -> None:
        self.variant, self.flat = variant, FlatPlan(variant)
        tables, library = self.flat.tables, native.library()
        self.handle = native.pointer_from("berth_py_open_plan", tables, len(tables))
        weakref.finalize(self, library.berth_py_close_plan, self.handle).atexit = False
        self._bind, self._check_status = library.berth_py_bind, library.berth_py_check_status
        self.output_numbers = {spec.name: number for number, spec in enumerate(variant.outputs)}
        self.growing: Growing = tuple(
            (variant.inputs[each.input].name, variant.outputs[each.output].name, each.axis)
            for each in variant.growths
        )
        self.is_late = bool(variant.late_arenas or self.flat.blocks)
        self.step_count = len(self.flat.steps)
        self._new_values = ctypes.c_int64 * self.flat.slot_count
        first, count = self.flat.summary
        self._read_summary = struct.Struct(f"{8 * first}x{count}q").unpack_from
        ranks = (len(spec.shape) for spec in variant.outputs)
        bounds = accumulate(ranks, initial=2 + len(variant.outputs))
        self._output_shapes = [slice(*pair) for pair in pairwise(bounds)]

    def bind(
        self, shapes: Iterable[Sequence[int]], held: int = 0, reserved: int = 0
    ) -> "Sizes | str":
        """For the inputs' shapes, in the variant's order: all sizes, or else why there are none.

        A state holds `held` rows of the outputs that grow, and has room for `reserved`.
        Raises InputError if no other variant would take these shapes either.
        """
        words = [held, reserved]
        for shape in shapes:
            words += (len(shape), *shape)
        values, count = self._new_values(), len(words)
        address = ctypes.addressof(values)
        status = self._bind(struct.pack(f"2Q{1 + count}q", self.handle, address, count, *words))
        if status == _NOT_THIS_VARIANT:
            return native.last_message()
        if status:
            raise native.error(status)
        return Sizes(self, values, address)

    def check_status(self, address: int) -> None:
        """Raises InputError if the status words at this host address tell of a bad index."""
        if status := self._check_status(self.handle, address):
            raise native.error(status)


class Sizes:
    """Every size of a plan, at one set of shapes. Any number of runs may share it."""

    def __init__(self, plan: Plan, values: "ctypes.Array[ctypes.c_int64]", address: int) -> None:
        self.plan, self._values, self.address = plan, values, address
        self.read_summary()

    def read_summary(self) -> None:
        """An output's late sizes are 0 until their stage."""
        plan = self.plan
        summary = plan._read_summary(self._values)
        self.arena_bytes: int = summary[0]
        self.thread_scratch_bytes: int = summary[1]
        self.output_shapes: list[tuple[int, ...]] = [summary[part] for part in plan._output_shapes]
        self.output_bytes: tuple[int, ...] = summary[2 : 2 + len(self.output_shapes)]

    def copy(self) -> "Sizes":
        """For one run, which may then `enter` stages."""
        values = self.plan._new_values.from_buffer_copy(self._values)
        return Sizes(self.plan, values, ctypes.addressof(values))

    def enter(self, stage: int, numbers: Sequence[int]) -> None:
        """Gives a stage's dims these values. Raises InputError if they fail a guard."""
        words = struct.pack(f"{len(numbers)}q", *numbers)
        if status := native.library().berth_py_enter(self.plan.handle, stage, words, self.address):
            raise native.error(status)

    def slot(self, slot: int) -> int:
        return self._values[slot]

    def __getitem__(self, size: Size) -> int:
        """For the extent of a grid, or the offset of a region."""
        return size if isinstance(size, int) else self._values[self.plan.flat.slots[size]]

    @property
    def kernel_tables(self) -> tuple[int, int]:
        """The host address of the sizes that kernels read, and their number of bytes."""
        first, count = self.plan.flat.kernel_sizes
        return self.address + 8 * first, 8 * count

    @cached_property
    def of_dims(self) -> dict[str, int]:
        """The sizes of the dims that come from axes."""
        dims, slots = self.plan.variant.dims, self.plan.flat.dim_slots
        return {d.name: self._values[slots[d.name]] for d in dims if isinstance(d.source, Axis)}

    @cached_property
    def static(self) -> Variant:
        """The variant with ints for all its sizes. This takes far longer than binding does."""
        return self.plan.variant.at(self.of_dims)
