"""Times each product's and attention's likeliest tilings on this GPU, and keeps the fastest.

Later compiles for the same target use them, for any model that has the same kernels. The model is
compiled once for each trial. With open dimensions, the tilings that serve the feed are tuned.

examples:
  berth tune model.onnx --dim batch=1 --dim sequence=128
  berth tune model.onnx --inputs in.npz --trials 16
"""

from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from berth import InputError, Session
from berth._api import hooks
from berth._compiler.tuning import save_choices, tried_by
from berth._plan import Launch
from berth._runtime.devices.base import Bindings

from .arguments import add_model, add_session, positive_number
from .opening import Feed, open_session, require_model
from .tables import print_table
from .text import count_text, nodes_text

# A tiling must beat the cost model's choice by more than timings vary.
_CLEAR_GAIN = 0.97


@dataclass
class _Problem:
    nodes: tuple[str, ...]
    seconds: dict[int, float] = field(default_factory=dict)  # by tiling; the model's comes first

    @property
    def winner(self) -> int:
        usual, fastest = next(iter(self.seconds)), min(self.seconds, key=self.seconds.__getitem__)
        return fastest if self.seconds[fastest] < _CLEAR_GAIN * self.seconds[usual] else usual


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser, or_artifact=False)
    add_session(parser)
    parser.add_argument(
        "--trials", type=positive_number, default=8, metavar="N", help="tilings (default: 8)"
    )
    parser.add_argument(
        "--runs", type=positive_number, default=10, metavar="N", help="of each trial (default: 10)"
    )


def main(options: Namespace) -> None:
    require_model(options.model, "tuning")
    options.device = options.device or "hip"
    if not options.device.lower().startswith("hip"):
        raise InputError(f"tuning times an AMD GPU, not {options.device}; leave --device out")
    problems: dict[str, _Problem] = {}
    for trial in range(options.trials):
        with open_session(options, trial=trial) as (session, feed):
            target = session.target
            _time(session, feed, options.runs, problems)
        if not problems:
            print(f"{options.model} has no product or attention, so there is nothing to tune")
            return
    rows = []
    for problem in problems.values():
        usual, best = (problem.seconds[t] for t in (next(iter(problem.seconds)), problem.winner))
        figures = (f"{1e6 * usual:.1f}", f"{1e6 * best:.1f}", f"{usual / best if best else 1:.2f}")
        rows.append((nodes_text(problem.nodes), len(problem.seconds), *figures))
    columns = ("Nodes", "Tilings", "Untuned µs", "Tuned µs", "Speed-up")
    print_table(f"Tuned for {target}", columns, rows)
    path = save_choices(target, {key: problem.winner for key, problem in problems.items()})
    print(f"{path}: {count_text(len(problems), 'tiling')}; delete it to undo this")


def _time(session: Session, feed: Feed, runs: int, problems: dict[str, _Problem]) -> None:
    """Adds a run's time in each problem: the sum of its launches' medians."""
    variant, times = hooks.variant_for(session, feed), defaultdict(list)

    def observe(launch: Launch, bindings: Bindings, run: Callable[[], float | None]) -> None:
        seconds = run()
        for tried in filter(
            None, (tried_by(e.symbol) for e, _ in bindings.entries(variant, launch))
        ):
            problems.setdefault(tried[0], _Problem(launch.nodes))
            times[tried, launch.step].append(seconds or 0.0)

    for _ in range(1 + runs):
        hooks.run_observed(session, feed, observe)
    totals: dict[tuple[str, int], float] = defaultdict(float)
    for (tried, _), seconds in times.items():
        totals[tried] += float(np.median(seconds[1:]))  # the first run loads the code
    for (key, tiling), total in totals.items():
        problems[key].seconds.setdefault(tiling, total)
