"""How the tools look inside a session. None of this is public."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._plan import DeclaredTensor, Operand, Variant
from .._runtime.devices.base import Bindings, Observer
from .._runtime.dtypes import numpy_dtype
from .._runtime.memory_check import download, elements_of
from .session import Session


def declared_inputs(session: Session) -> tuple[DeclaredTensor, ...]:
    return session._loader.inputs


def variant_for(session: Session, feed: Mapping[str, Any]) -> Variant:
    """The variant that runs this feed, compiled now if need be."""
    arrays, signature = session._feeds.read(feed)
    lease = session._variants.acquire(signature, arrays) or session._loader.load(signature, arrays)
    session._variants.release(lease)
    return lease.loaded.variant


def run_observed(session: Session, feed: Mapping[str, Any], observer: Observer) -> list[np.ndarray]:
    return session._run(feed, None, observer)


def read_operand(session: Session, bindings: Bindings, operand: Operand) -> np.ndarray:
    """For an observer: a row-major copy of what an operand holds now. Not for a packed weight."""
    region = operand.region
    data = download(session._loader.device, bindings.address(region), region.nbytes)
    return elements_of(operand, data).copy().view(numpy_dtype(operand.dtype))[..., 0]
