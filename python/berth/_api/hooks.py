"""How the tools look inside a session. None of this is public."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._plan import DeclaredTensor, KernelOperand, Variant
from .._runtime.containers import put_together, taken_apart
from .._runtime.devices.base import Bindings, Observer
from .._runtime.dtypes import numpy_dtype
from .._runtime.memory_check import download, elements_of
from .._runtime.plan import Sizes
from .._runtime.run import Run
from .session import Session


def declared_inputs(session: Session) -> tuple[DeclaredTensor, ...]:
    return session._loader.inputs


def variants(session: Session) -> list[Variant]:
    """Those that are loaded now."""
    return [loaded.variant for loaded in session._variants.variants()]


def whole_feed(session: Session, feed: Mapping[str, Any]) -> dict[str, Any]:
    """With sequences and optional values in the place of their parts, as other runtimes need."""
    fed = [t for t in session._loader.inputs if t.name in feed or t.parts_among(feed)]
    return dict(zip((tensor.name for tensor in fed), put_together(fed, feed), strict=True))


def output_parts(session: Session, values: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """With the parts of the outputs that are sequences or optional."""
    return taken_apart(session._loader.outputs, values)


def variant_for(session: Session, feed: Mapping[str, Any]) -> Variant:
    """The variant that runs this feed, compiled now if need be, with ints for the feed's sizes."""
    return sizes_for(session, feed).static


def sizes_for(session: Session, feed: Mapping[str, Any]) -> Sizes:
    """Their `plan.variant` is the variant as it was compiled, with its dims and guards."""
    arrays, signature = session._feeds.read(feed)
    run, variants = Run(), session._variants
    run.is_active = False  # it holds nothing
    match = variants.acquire(signature, arrays, run) or session._loader.serve(
        signature, arrays, run
    )
    variants.release(match[0], run)
    return match[1]


def run_observed(session: Session, feed: Mapping[str, Any], observer: Observer) -> list[np.ndarray]:
    return session._run(feed, None, None, observer)


def read_operand(session: Session, bindings: Bindings, operand: KernelOperand) -> np.ndarray:
    """For an observer: a row-major copy of what an operand holds now. Not for a packed weight."""
    region = operand.region
    data = download(session._loader.device, bindings.address(region), int(region.nbytes))
    return elements_of(operand, data).copy().view(numpy_dtype(operand.dtype))[..., 0]
