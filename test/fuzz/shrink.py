"""Makes a failing case smaller, one change at a time, while it fails in the same way."""

from contextlib import suppress
from dataclasses import replace

from .builder import is_static, size_of
from .case import names_read
from .oracle import Unsuitable


def shrink(case, verdict, judge):
    """The smallest case found, and its verdict."""
    changes = (_fewer_outputs, _earlier_outputs, _cut_nodes, _one_feed, _fixed_sizes)
    for change in changes:
        while smaller := _first_that_fails(change(case), verdict, judge):
            case, verdict = smaller
    return case, verdict


def _first_that_fails(candidates, verdict, judge):
    for candidate in (case.pruned() for case in candidates):
        with suppress(Unsuitable):
            candidate.oracle()
            if (found := judge(candidate)).is_like(verdict):
                return candidate, found
    return None


def _fewer_outputs(case):
    for number in range(len(case.outputs) if len(case.outputs) > 1 else 0):
        yield replace(case, outputs=case.outputs[:number] + case.outputs[number + 1 :])


def _one_feed(case):
    """The first stays if it gives the typical sizes."""
    kept = case.feeds[: case.gives_typical]
    if case.gives_typical:
        yield replace(case, gives_typical=False)
    if len(case.feeds) > len(kept) + 1:
        yield from (replace(case, feeds=(*kept, feed)) for feed in case.feeds[len(kept) :])


def _earlier_outputs(case):
    computed = {name for node in case.nodes for name in node.output}
    for node in case.nodes:
        for name in set(node.output) & set(case.outputs):
            others = [other for other in case.outputs if other != name]
            for operand in dict.fromkeys(n for n in names_read(node) if n in computed):
                yield replace(case, outputs=tuple(dict.fromkeys([*others, operand])))


def _cut_nodes(case):
    """A node's results become inputs. The last nodes come first, as they take most with them."""
    data = case.oracle().data
    for node in reversed(case.nodes):
        # A small vector of integers probably decides a shape.
        is_shape = any(data[n].dtype == "int64" and data[n].arrays[0].ndim < 2 for n in node.output)
        if is_shape or set(node.output) & set(case.outputs):
            continue
        inputs, feeds = dict(case.inputs), [dict(feed) for feed in case.feeds]
        for name in node.output:
            for feed, array in zip(feeds, data[name].arrays, strict=True):
                feed[name] = array.astype(data[name].dtype)
            sizes = map(size_of, zip(*(feed[name].shape for feed in feeds), strict=True))
            inputs[name] = [n if is_static(n) else "n" + "_".join(map(str, n)) for n in sizes]
        nodes = tuple(other for other in case.nodes if other is not node)
        yield replace(case, nodes=nodes, inputs=inputs, feeds=tuple(feeds))


def _fixed_sizes(case):
    for name, axes in case.inputs.items():
        for axis, label in enumerate(axes):
            size = size_of(feed[name].shape[axis] for feed in case.feeds)
            if is_static(size) and not is_static(label):
                fixed = [*axes[:axis], size, *axes[axis + 1 :]]
                yield replace(case, inputs=case.inputs | {name: fixed})
