"""The attention kernel: a loop over blocks of keys, with the next block loading meanwhile."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from math import inf, prod

from mlir import ir

from ...._ir.control import Bound, as_index, fold, update_if
from ...._ir.generic import identity
from ...._ir.kernel import filled
from ...._ir.scalar import Scalar, constant, fma, select
from ...._ir.types import f32, itemsize, shape_of
from ...._sizes import Size, known
from ...tuning import Tuning
from ...walks import Walks
from ..alternatives import Estimate, choose_by_work
from ..base import Alternative, AmdEmitter, dividing
from ..cores import concatenate, core_for, factor_type, split
from ..lds_tile import LdsTile
from ..workgroup import Workgroup
from . import results
from .masked_keys import live_blocks
from .operands import TileCopier
from .products import ChunkSource, key_factor, multiply, query_factor, value_factor, weight_factor
from .share import PART, Share, Tiles, grouped, parts_of
from .softmax import Running
from .tiling import AttentionProblem, AttentionTiling, candidates, choose_tiling

_PLENTY_OF_QUERIES = 512  # for each unit


class AmdAttentionEmitter(AmdEmitter):
    name = "attention"

    @cached_property
    def element(self) -> ir.Type:
        """Of the products' factors."""
        op = self.site.kernel.root
        first, *others = (tensor.type.element_type for tensor in (op.query, op.key, op.value))
        same = first if all(other == first for other in others) else f32()
        return factor_type(self.site, self.target, same, f32())

    @cached_property
    def _problem(self) -> AttentionProblem:
        *batch, queries, values = self.site.kernel.shape
        op = self.site.kernel.root
        keys, depth = shape_of(op.key)[-2:]
        members = self._members(batch)
        return AttentionProblem(
            prod(batch[:-1] if members > 1 else batch),
            queries * members,
            keys,
            depth,
            values,
            loads_vectors=self._lies_in_runs(op.key) and self._lies_in_runs(op.value),
            has_open_depth=not isinstance(depth, int),
            loads_bias_singly=op.bias is not None and not isinstance(keys, int),
            has_bias_by_query=op.bias is not None and self._moves_with_queries(op.bias),
            members=members,
            narrowing=max(itemsize(op.key.type.element_type) // itemsize(self.element), 1),
            units=self.target.card.units,
        )

    def _members(self, batch: Sequence[Size]) -> int:
        op = self.site.kernel.root
        are_shared = bool(batch) and all(
            isinstance(tensor, ir.BlockArgument)
            and self.site.arguments[tensor.arg_number].layout.strides[-3] == 0
            for tensor in (op.key, op.value)
        )
        return batch[-1] if are_shared and isinstance(batch[-1], int) else 1

    def _moves_with_queries(self, bias: ir.Value) -> bool:
        kernel = self.site.kernel
        reads = kernel.reads_of([bias], identity(len(kernel.shape)))
        return Walks(self.site, reads).depend_on(len(kernel.shape) - 2)

    def workspace_bytes(self) -> Size:
        return results.workspace_floats(self._problem) * itemsize(f32())

    def _lies_in_runs(self, tensor: ir.Value) -> bool:
        if not isinstance(tensor, ir.BlockArgument):
            return True
        layout = self.site.arguments[tensor.arg_number].layout
        return any(layout.strides[dim] == 1 and layout.shape[dim] % PART == 0 for dim in (-2, -1))

    @property
    def arithmetic_type(self) -> ir.Type:
        return self.element

    def result_order(self) -> tuple[int, ...] | None:
        """That of the queries, so that heads which were split off a row merge without a copy."""
        query, last = self.site.kernel.root.query, len(self.site.kernel.shape) - 1
        if not isinstance(query, ir.BlockArgument):
            return None
        order = self.site.arguments[query.arg_number].layout.order
        return (*(dim for dim in order if dim != last), last)

    def alternatives(self) -> list[Alternative]:
        problem, target, core = self._problem, self.target, core_for(self.target, self.element)
        tuning = Tuning(self.site)

        def choose(estimate: Estimate) -> AttentionTiling:
            estimated = problem.at(estimate)
            best, others = (
                choose_tiling(estimated, core, target),
                partial(candidates, estimated, core, target),
            )
            return tuning.choose(estimated, best, others, lambda tiling: tiling.cycles(target))

        def cost(tiling: AttentionTiling, estimate: Estimate) -> float:
            return replace(tiling, sizes=problem.at(estimate)).cycles(target)

        def alternative(chosen: AttentionTiling, runs: Size) -> Alternative:
            tiling, label = replace(chosen, sizes=problem), tuning.label(chosen.sizes, chosen)
            emit = partial(self._emit, tiling)
            return Alternative(tiling.workgroups, tiling.threads, emit, runs, label)

        sizes, plenty = [problem.batches, problem.queries], target.card.units * _PLENTY_OF_QUERIES
        chosen = choose_by_work(sizes, plenty, choose, cost)
        join, workgroups = partial(results.join, problem), results.joining_workgroups(problem)
        joining = Alternative(workgroups, target.wave_size, join, problem.is_split, "_join")
        return [*(alternative(*pair) for pair in chosen), joining]

    def _emit(self, tiling: AttentionTiling, group: Workgroup) -> None:
        share = Share(group, tiling)
        results.store(share, _KeyLoop(share, self.element).run())


class _KeyLoop:
    def __init__(self, share: Share, element: ir.Type) -> None:
        self._share, self._element = share, element
        tiling, group = share.tiling, share.group
        self._block_chunks = tiling.block_keys // share.core.run
        self._keys = share.by_keys(share.op.key, share.keys, share.depth, element)
        self._key_stage = None
        if tiling.stages_keys:
            tile = LdsTile(tiling.block_keys, int(tiling.depth_chunks))
            self._key_stage = TileCopier(group, self._keys, tile, share.key_row)
        values = share.by_keys(share.op.value, share.values, share.keys, element, turned=True)
        self._value_stage = TileCopier(
            group, values, LdsTile(tiling.block_values, self._block_chunks)
        )

    def run(self) -> list[Running]:
        """What the lane knows of each of its queries once its wave has seen all its keys."""
        share, tiling = self._share, self._share.tiling
        zeros = constant(0, f32(), len(share.parts) * PART // share.lane_queries)
        totals, count = [zeros] * tiling.value_tiles, tiling.query_tiles * share.lane_queries
        start = Running.start(totals).values() * count
        if known(share.keys.size > 0):
            return self._states(self._over_keys(start))
        empty = Running.giving_zeros(totals).values() * count
        has_keys = as_index(share.keys.size) > 0
        return self._states(update_if(has_keys, empty, lambda: self._over_keys(start)))

    def _states(self, values: Sequence[Scalar]) -> list[Running]:
        groups = grouped(values, 2 + self._share.tiling.value_tiles)
        return [Running(peak, weight, totals) for peak, weight, *totals in groups]

    def _over_keys(self, start: list[Scalar]) -> list[Scalar]:
        share, tiling = self._share, self._share.tiling
        blocks, splits = live_blocks(share, self._element), tiling.sizes.splits
        first = 0 if splits == 1 else share.split.minimum(blocks - 1)
        fetched, queries = self._fetch(first), query_factor(share, self._element)

        def take_block(block: Scalar, carried: list[Scalar]) -> list[Scalar]:
            block = block.unsigned()
            first_key = block * tiling.block_keys + share.wave_key
            self._commit(block, carried[: len(fetched)])
            # Loads return in order, so those that are needed first go first.
            bias = self._fetch_bias(first_key)
            following = self._fetch((block + splits).minimum(blocks - 1))
            share.group.barrier()
            scores = self._scores(queries, bias, first_key)
            states = self._add(self._states(carried[len(fetched) :]), scores)
            return following + [value for state in states for value in state.values()]

        return fold(share.split, blocks, fetched + start, take_block, splits)[len(fetched) :]

    def _fetch(self, block: Bound) -> list[Scalar]:
        first_key = block * self._share.tiling.block_keys
        keys = self._key_stage.fetch(first_key, 0) if self._key_stage else []
        return keys + self._value_stage.fetch(self._share.block_value, block * self._block_chunks)

    def _commit(self, block: Scalar, fetched: Sequence[Scalar]) -> None:
        if not known(self._share.tiling.key_blocks <= 1):
            self._share.group.barrier()  # all waves are done with the block before
        count = len(fetched) - self._value_stage.pieces
        if self._key_stage:
            self._key_stage.commit(fetched[:count], 0)
        self._value_stage.commit(fetched[count:], block * self._block_chunks)

    def _fetch_bias(self, first_key: Scalar) -> list[Scalar] | None:
        share = self._share
        if share.op.bias is None:
            return None
        bias = share.by_queries(share.op.bias, share.keys, f32())
        return [
            concatenate(bias.fetch(share.block_query + query, first_key / PART + part))
            for query, part in share.score_parts()
        ]

    def _scores(self, queries: ChunkSource, bias: list[Scalar] | None, first_key: Scalar) -> Tiles:
        share, tiling, core = self._share, self._share.tiling, self._share.core
        keys = key_factor(
            share, self._key_stage.shared if self._key_stage else self._keys, first_key
        )
        zeros = [[core.zeros(f32())] * tiling.key_tiles] * tiling.query_tiles
        products = parts_of(multiply(core, keys, queries, zeros, tiling.depth_steps))
        scale, scores = share.op.scale.value, []
        for n, (product, (_, part)) in enumerate(zip(products, share.score_parts(), strict=True)):
            if bias:
                added = bias[n].cast(f32())
                score = filled(share.op, fma(product, scale, added), added)
            else:
                score = product * scale
            scores.append(self._masked(score, first_key + part * PART))
        return grouped(list(map(concatenate, grouped(scores, len(share.parts)))), tiling.key_tiles)

    def _masked(self, scores: Scalar, first_key: Scalar) -> Scalar:
        """Keys past the end must weigh nothing."""
        length, runs = dividing(self._share.keys.size, PART), []
        for number, run in enumerate(split(scores, length)):
            exists = self._share.keys.holds(first_key + number * length)
            runs.append(run if exists is None else select(exists, run, -inf))
        return concatenate(runs)

    def _add(self, states: list[Running], scores: Tiles) -> list[Running]:
        share, core = self._share, self._share.core
        by_query = zip(states, share.by_query(scores), strict=True)
        raised, weights = zip(
            *(state.take(own, share.in_wave) for state, own in by_query), strict=True
        )
        totals = multiply(
            core,
            value_factor(share, self._value_stage.shared),
            weight_factor(share, share.by_tile(weights), self._element),
            share.by_tile([state.totals for state in raised]),
            share.tiling.wave_key_chunks // core.step,
        )
        return [
            Running(state.peak, state.weight, own)
            for state, own in zip(raised, share.by_query(totals), strict=True)
        ]
