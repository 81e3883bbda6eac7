"""Four sessions under one memory budget, holding one copy of their weights.

python examples/shared_allocator.py minilm.onnx minilm.inputs.npz
"""

import argparse

import numpy as np

import berth


def show(moment: str, arena: berth.ArenaAllocator) -> None:
    stats = arena.stats()
    print(f"{moment:<12}{stats.in_use_bytes:>14,} in use{stats.reserved_bytes:>14,} reserved")


def main() -> None:
    parser = argparse.ArgumentParser(description="Shows what each further session costs.")
    parser.add_argument("model", help="an ONNX file or an artifact")
    parser.add_argument("inputs", help="an .npz file with a feed")
    options = parser.parse_args()
    feed = dict(np.load(options.inputs))

    arena = berth.ArenaAllocator(device="cpu", limit_bytes=2**30)
    env = berth.Environment()
    env.register_allocator(arena)

    sessions = []
    for number in range(1, 5):
        sessions.append(berth.Session(options.model, env=env))
        sessions[-1].run(None, feed)
        show(f"{number} open", arena)

    for session in sessions:
        session.close()
    show("all closed", arena)
    arena.trim()
    show("trimmed", arena)


if __name__ == "__main__":
    main()
