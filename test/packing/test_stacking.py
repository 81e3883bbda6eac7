"""An order of buffers gives a valid packing for any sizes."""

import itertools
import random

from berth._packing.problem import most_live
from berth._packing.stacking import stack


def test_live_buffers_never_overlap_at_other_sizes():
    for seed in range(100):
        chooser = random.Random(seed)
        starts = [chooser.randrange(12) for _ in range(chooser.randint(1, 14))]
        times = [(start, start + chooser.randint(1, 5)) for start in starts]
        probe = [(*time, chooser.choice([0, 64, 128, 640])) for time in times]
        stacking = stack([probe], effort=0)
        sizes = [chooser.randint(1, 99) for _ in times]
        placed = list(zip(times, stacking.offsets(sizes), sizes, strict=True))
        for (a, at, size), (b, other, other_size) in itertools.combinations(placed, 2):
            assert a[1] <= b[0] or b[1] <= a[0] or at + size <= other or other + other_size <= at


def test_the_order_suits_small_and_large_sizes_alike():
    """Activations grow with the tokens, and each launch's scratch does not."""

    def layers(tokens):
        widths = [1, 3, 1, 4] * 3
        activations = [(n, n + 2, 64 * width * tokens) for n, width in enumerate(widths)]
        return activations + [(n, n + 1, 6400 * (1 + n % 3)) for n in range(len(widths))]

    stacking = stack([layers(tokens) for tokens in (128, 1, 16, 4096)], effort=0.1)
    for tokens in (1, 5, 40, 128, 1000, 16384):
        buffers = layers(tokens)
        assert stacking.height([size for *_, size in buffers]) <= 1.05 * most_live(buffers)


def test_a_residual_lies_below_the_scratch_of_its_layers():
    def layers(batch, length):
        tokens, is_step = batch * length, length < 3
        attention = [
            (4, 5, 7680 * tokens * is_step),
            (4, 5, 384 if is_step else 16512 + 768 * length),
        ]
        products = [(3, 4, 1600), (8, 9, 64 + 256 * min(tokens, 108))]
        return [(1, 6, tokens), (2, 10, 3072 * tokens), *attention, *products]

    probes = [(1, 128), (32, 512), (1, 1), (1, 16), (8, 16)]
    stacking = stack([layers(*at) for at in probes], effort=0.1)
    for buffers in (layers(*at) for at in [*probes, (8, 7), (2, 2)]):
        assert stacking.height([size for *_, size in buffers]) <= 1.01 * most_live(buffers)
