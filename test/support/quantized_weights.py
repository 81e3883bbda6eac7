"""`MatMulNBits` in its many forms, and what each gives exactly."""

from dataclasses import dataclass

import numpy as np

from berth._api import hooks
from berth._plan import launches

from .decoders import quantized
from .graphs import assert_close, normal, open_session
from .node_models import vendor_model


@dataclass(frozen=True)
class Form:
    depth: int
    columns: int
    bits: int = 4
    block: int = 32
    zeros: str = ""  # "packed" or "float"
    level: int = 0

    def weights(self, name):
        arrays = quantized(name, self.columns, self.depth, self.bits, self.block)
        random, blocks = np.random.default_rng(0), arrays[name].shape[1]
        if self.zeros == "packed":
            shape = self.columns, -(-blocks * self.bits // 8)
            arrays[f"{name}_zeros"] = random.integers(0, 256, shape, np.uint8)
        elif self.zeros:
            arrays[f"{name}_zeros"] = np.float32(random.uniform(0, 15, (self.columns, blocks)))
        return arrays

    def matrix(self):
        codes, scales, *zeros = self.weights("W").values()
        zero = zeros[0] if zeros else np.full_like(scales, 2 ** (self.bits - 1))
        if self.zeros == "packed":
            zero = self._unpacked(zero)[:, : scales.shape[1]]
        values = (self._unpacked(codes) - zero[..., None]) * scales[..., None]
        return values.reshape(self.columns, -1)[:, : self.depth].T

    def _unpacked(self, packed):
        parts = packed[..., None] >> np.arange(0, 8, self.bits) & 2**self.bits - 1
        return parts.reshape(*packed.shape[:-1], -1).astype(np.float64)

    def largest_error(self, x):
        """Of each result, if each block of `x` is rounded to bytes."""
        padded = np.pad(abs(x), [(0, 0), (0, 0), (0, -self.depth % self.block)])
        blocks = padded.reshape(*x.shape[:2], padded.shape[2] // self.block, self.block)
        half_steps = np.repeat(blocks.max(-1) / 254, self.block, -1)[..., : self.depth]
        return half_steps @ abs(self.matrix())


FORMS = [
    Form(96, 70),
    Form(96, 70, level=4),
    Form(40, 33, bits=2, block=16, zeros="packed", level=4),
    Form(128, 5, bits=8, block=64, zeros="packed", level=4),
    Form(200, 16, block=128, zeros="float", level=4),
]


def launched(session, feeds):
    """The kernels of a run, and the bytes of their weights."""
    variant = hooks.sizes_for(session, feeds).plan.variant
    kernels = [variant.kernels[launch.kernel] for launch in launches(variant.commands)]
    return kernels, sum(weight.nbytes for weight in variant.weights)


def assert_products_match(target, runs, forms=FORMS):
    """Returns the emitters of the products."""
    nodes, weights, feeds = "", {}, {}
    for n, form in enumerate(forms):
        own = form.weights(f"W{n}")
        attributes = f"K={form.depth}, N={form.columns}, bits={form.bits}, block_size={form.block}"
        nodes += f"p{n} = ms.MatMulNBits<{attributes}, accuracy_level={form.level}>"
        nodes += f"(x{n}, {', '.join(own)})  y{n} = Neg(p{n}) "
        weights, feeds[f"x{n}"] = weights | own, normal(1, 1, form.depth)
    model = vendor_model(nodes, feeds, **weights)
    for value in model.graph.input:
        for dim, name in zip(value.type.tensor_type.shape.dim, "bs", strict=False):
            dim.dim_param = name
    with open_session(model, target) as session:
        for run in runs:
            feeds = {f"x{n}": normal(*run, form.depth, seed=n) for n, form in enumerate(forms)}
            for form, x, y in zip(forms, feeds.values(), session.run(None, feeds), strict=True):
                exact = -x @ form.matrix()
                if form.level < 4:
                    assert_close(y, np.float32(exact))
                else:
                    assert (abs(y - exact) <= form.largest_error(x)).all(), form
                    assert np.linalg.norm(y - exact) <= 0.02 * np.linalg.norm(exact), form
        kernels, _ = launched(session, feeds)
    return {kernel.emitter for kernel in kernels if "matmul" in kernel.name}
