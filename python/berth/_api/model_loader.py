"""Compiles the variants that a session needs."""

import threading
import weakref
from collections.abc import Mapping

import numpy as np

from .._compiler.model_compiler import ModelCompiler
from .._errors import InputError, ValuesNeeded
from .._runtime.feeds import Signature
from .._runtime.loaded import Placement
from .._runtime.locks import new_lock
from .._runtime.variants import Lease
from .._sizes import Regime
from .dimensions import Dims, find_conflict, is_static, resolve_shapes
from .loader import Loader, narrow


class ModelLoader(Loader):
    def __init__(self, compiler: ModelCompiler, placement: Placement) -> None:
        super().__init__(placement)
        self.inputs, self.outputs = compiler.inputs, compiler.outputs
        self._compiler: ModelCompiler | None = compiler
        self._lock = new_lock()
        # Threads that meet one new shape wait for one compile. Other shapes don't wait.
        self._compiling: weakref.WeakValueDictionary[Signature, threading.RLock]
        self._compiling = weakref.WeakValueDictionary()

    def prepare(self, dims: Dims, *, may_compile_later: bool) -> None:
        assert self._compiler
        required = [tensor for tensor in self.inputs if not tensor.has_default]
        if dims or all(map(is_static, required)):
            for shapes in resolve_shapes(self.inputs, None, dims):
                try:
                    built = self._compiler.build(Regime(shapes), {})
                except ValuesNeeded:
                    if not may_compile_later:
                        raise
                else:
                    self._add_prepared(built.variant, built.code, built.weights)
        is_only_variant = bool(self._prepared) and all(
            is_static(tensor) and not tensor.has_default for tensor in self.inputs
        )
        if is_only_variant:
            self.outputs = narrow(self.outputs, [self._prepared[0].outputs])
        if is_only_variant or not may_compile_later:
            self._compiler = None  # and with it the model's bytes or open files

    def load(self, signature: Signature, feeds: Mapping[str, np.ndarray]) -> Lease:
        compiler = self._compiler
        self.variants.check_open()
        if not compiler:
            raise self._no_variant(signature, 'add them to dims, or drop on_new_shape="error"')
        shapes = self._checked_shapes(signature)
        with self._lock:
            compiling = self._compiling.setdefault(signature, new_lock())
        with compiling:
            if lease := self.variants.acquire(signature, feeds):
                return lease
            try:
                built = compiler.build(Regime(shapes), feeds)
            except InputError as error:
                # Models do use one name for unequal sizes, so that alone is no fault.
                if conflict := find_conflict(self.inputs, shapes):
                    raise InputError(f"{conflict}: {error}") from None
                raise
            return self._add(built.variant, built.code, built.weights, evictable=True)

    def close(self) -> None:
        super().close()
        self._compiler = None
