"""One call of `Session.run`."""

from typing import Any

from .._errors import InputError


class Run:
    """What it holds, it holds while `is_active`.

    A signal handler may raise at any call. Clearing that flag takes none, so nothing can leak.
    """

    # These are defaults, since a run is cheaper to make without an `__init__`.
    is_active = True
    borrowed: tuple[int, ...] = ()  # the addresses to give back to a user's allocator
    options: Any = None  # ONNX Runtime's `RunOptions`, or anything with its `terminate`
    stream: int | None = None  # the caller's

    def check_wanted(self) -> None:
        if getattr(self.options, "terminate", False):
            raise InputError("the run was stopped, since its run_options have terminate set")
