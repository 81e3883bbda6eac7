import numpy as np
import pytest

import berth
from berth._plan import If, Region, Space
from support import handmade
from support.handmade import buffer, ints, launch

SOURCE = """
KERNEL(copy) { EACH_TASK p[1][i] = p[0][i]; }
KERNEL(accumulate) { EACH_TASK p[1][i] += p[0][i]; }
KERNEL(one_too_far) { EACH_TASK p[1][i + 1] = p[0][i]; }
KERNEL(one_too_early) { EACH_TASK p[1][i - 1] = p[0][i]; }
KERNEL(spread) { EACH_TASK p[1][2 * i] = p[0][i]; }
KERNEL(overrun_scratch) { scratch[8] = 1; }
"""
KERNELS = ["copy", "accumulate", "one_too_far", "one_too_early", "spread", "overrun_scratch"]
COPY, ACCUMULATE, ONE_TOO_FAR, ONE_TOO_EARLY, SPREAD, OVERRUN_SCRATCH = range(6)
X, Y = ints(Space.INPUT, 16), ints(Space.OUTPUT, 16, written=True)
READ, WRITE = ints(Space.ARENA, 16), ints(Space.ARENA, 16, written=True)


def run(commands, buffers=(), check_memory=True):
    tasks = dict.fromkeys(KERNELS, 16)
    program = handmade.program(SOURCE, tasks, commands, count=16, buffers=buffers, arena_bytes=256)
    with berth.Session(program, check_memory=check_memory, threads=1) as session:
        return session.run(None, {"x": np.full(16, 256, np.int32)})[0]


def test_a_missing_fill_shows_though_an_older_buffer_left_data_there():
    commands = [
        launch(0, COPY, X, WRITE),
        launch(1, ACCUMULATE, X, WRITE),
        launch(2, COPY, READ, Y),
    ]
    buffers = [buffer(0, 16, 0, 0), buffer(0, 16, 1, 2)]
    assert (run(commands, buffers, check_memory=False) == 512).all()
    assert (run(commands, buffers) == 255).all()
    assert (run(commands, [buffer(0, 16, 0, 2)]) == 512).all()


def test_a_buffer_is_poisoned_in_the_branch_that_is_taken():
    never = Region(Space.INPUT, 0, 0, 1)
    branches = If(never, (launch(1, COPY, X, WRITE),), (launch(2, ACCUMULATE, X, WRITE),))
    commands = [launch(0, COPY, X, WRITE), branches, launch(3, COPY, READ, Y)]
    assert (run(commands, [buffer(0, 16, 0, 0), buffer(0, 16, 1, 3)]) == 255).all()


def test_an_output_that_nothing_writes_is_poison():
    assert (run([]) == -1).all()


@pytest.mark.parametrize("destination", [WRITE, Y])
@pytest.mark.parametrize(("kernel", "byte"), [(ONE_TOO_FAR, 64), (ONE_TOO_EARLY, -4)])
def test_a_write_past_either_end_names_the_node(destination, kernel, byte):
    with pytest.raises(berth.CompilerError, match=f"'node0'.* at byte {byte},"):
        run([launch(0, kernel, X, destination)])


def test_a_write_between_the_elements_of_a_view():
    view = ints(Space.ARENA, 16, written=True, stride=2)
    run([launch(0, SPREAD, X, view)])
    with pytest.raises(berth.CompilerError, match="at byte 4,"):
        run([launch(0, COPY, X, view)])


def test_a_write_past_the_scratch():
    with pytest.raises(berth.CompilerError, match="scratch"):
        run([launch(0, OVERRUN_SCRATCH, scratch=Region(Space.ARENA, 0, 0, 64))])
