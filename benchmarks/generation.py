"""Tokens a second beside ONNX Runtime GenAI's, and llama.cpp's where llama-cpp-python is installed.

Each engine has a process of its own, so that its peak memory is its own, and they take turns. A
turn is a prompt and then greedy steps, and each engine's fastest prompt and steps count. A step
must read all weights and the cache; "Memory" is that traffic as a share of the best that threads
which only read reached between the turns. Part of a small model stays in the last-level cache, so
the share can pass 100%.
"""

import argparse
import json
import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from workloads import DECODERS, fetch, fetch_gguf, one_of

BERTH, GENAI, LLAMA = "Berth", "GenAI", "llama.cpp"
STEPS, PROMPTS = 64, (128, 1024)
CAPACITY = max(PROMPTS) + STEPS + 1

Feed = Callable[[list[int]], int]  # takes tokens, and gives the likeliest to follow
Engine = Callable[[], Feed]  # starts a new sequence


def berth_engine(folder: Path, threads: int) -> Engine:
    from berth.tools._generation.decoder import Decoder, Sampler, open_decoder

    session = open_decoder(folder / "model.onnx", threads=threads)
    decoder, sample = Decoder(session, CAPACITY), Sampler()

    def start() -> Feed:
        decoder.reset()
        return lambda tokens: sample(decoder.feed(tokens))

    return start


def genai_engine(folder: Path, threads: int) -> Engine:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime_genai as genai

    config, options = genai.Config(str(folder)), {"intra_op_num_threads": threads}
    config.overlay(json.dumps({"model": {"decoder": {"session_options": options}}}))
    model = genai.Model(config)

    def start() -> Feed:
        settings = genai.GeneratorParams(model)
        settings.set_search_options(max_length=CAPACITY, min_length=CAPACITY, do_sample=False)
        generator = genai.Generator(model, settings)

        def feed(tokens: list[int]) -> int:
            if len(tokens) > 1:  # it feeds the token that it chose by itself
                generator.append_tokens(np.array(tokens, np.int32))
            generator.generate_next_token()
            return int(generator.get_next_tokens()[0])

        return feed

    return start


def llama_engine(file: Path, threads: int) -> Engine:
    import llama_cpp

    model = llama_cpp.Llama(
        str(file), n_ctx=CAPACITY, n_threads=threads, n_threads_batch=threads, verbose=False
    )

    def feed(tokens: list[int]) -> int:
        model.eval(tokens)
        logits = llama_cpp.llama_get_logits_ith(model.ctx, -1)
        return int(np.ctypeslib.as_array(logits, (model.n_vocab(),)).argmax())

    def start() -> Feed:
        model.reset()
        return feed

    return start


ENGINES = {BERTH: berth_engine, GENAI: genai_engine, LLAMA: llama_engine}
_engine: list[Engine] = []  # of this process


def open_engine(name: str, path: Path, threads: int) -> None:
    _engine.append(ENGINES[name](path, threads))
    _engine[0]()([*range(100, 132)])  # warms it up


def take_turn(length: int) -> tuple[float, float]:
    """Tokens a second, of the prompt and of the steps."""
    feed, prompt = _engine[0](), np.random.default_rng(length).integers(100, 20000, length)
    start = time.perf_counter()
    token = feed(prompt.tolist())
    middle = time.perf_counter()
    for _ in range(STEPS):
        token = feed([token])
    rates = length / (middle - start), STEPS / (time.perf_counter() - middle)
    time.sleep(0.1)  # lets its threads stop spinning
    return rates


def peak_bytes() -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith("VmHWM"))


def read_bandwidth(threads: int) -> float:
    """Bytes a second, over more than a cache holds. BLAS helps: it reads many rows at once."""
    parts, best = np.ones((threads, (1 << 14) // threads, 1 << 13), np.float32), 0.0
    with ThreadPoolExecutor(threads) as pool:
        for read in (np.max, lambda part: part @ part[0]) * 2:
            start = time.perf_counter()
            list(pool.map(read, parts))
            best = max(best, parts.nbytes / (time.perf_counter() - start))
    return best


def step_bytes(folder: Path) -> tuple[int, int]:
    """Of Berth's weights, and of the cache for each token. This also fills the compile cache."""
    from berth._api import hooks
    from berth.tools._generation.decoder import open_decoder

    with open_decoder(folder / "model.onnx") as session:
        (variant,) = hooks.variants(session)
    caches = (spec.shape for spec in variant.inputs if spec.name.startswith("past"))
    row = sum(4 * heads * size for _, heads, _, size in caches)
    return sum(weight.nbytes for weight in variant.weights), row


def compare(paths: dict[str, Path], threads: int, rounds: int) -> None:
    weights, row = step_bytes(paths[BERTH])
    spawn, pools = multiprocessing.get_context("spawn"), dict[str, Any]()
    with ExitStack() as cleanup:
        reader = cleanup.enter_context(ProcessPoolExecutor(1, spawn))
        for name, path in paths.items():
            pools[name] = cleanup.enter_context(ProcessPoolExecutor(1, spawn))
            try:
                pools[name].submit(open_engine, name, path, threads).result()
            except BrokenProcessPool:
                if name != LLAMA:
                    raise
                print(f"{LLAMA} crashed, as its AMX code does if GCC 12 built it", file=sys.stderr)
                del pools[name]
        for length in PROMPTS:
            turns, bandwidth = [], 0.0
            for _ in range(rounds):
                turns.append([pool.submit(take_turn, length).result() for pool in pools.values()])
                bandwidth = max(bandwidth, reader.submit(read_bandwidth, threads).result())
            prompts, steps = np.max(turns, 0).T
            traffic = steps[0] * (weights + row * (length + STEPS // 2))
            share = f"{traffic / bandwidth:.0%} of {bandwidth / 1e9:.0f} GB/s"
            print_rates(paths[BERTH].name, f"Prompt of {length:,}", prompts, "")
            print_rates(paths[BERTH].name, f"Steps after {length:,}", steps, share)
        peaks = [pool.submit(peak_bytes).result() / 1e6 for pool in pools.values()]
        print_rates(paths[BERTH].name, "Peak resident MB", peaks, "")


def print_rates(model: str, what: str, rates: Any, share: str) -> None:
    own, *peers = rates
    cells = [f"{peer:,.0f} | {own / peer:.2f}" for peer in peers] + [" | "] * (2 - len(peers))
    print(f"| {model} | {what} | {own:,.0f} | {' | '.join(cells)} | {share} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", type=one_of(DECODERS), help="by default GenAI's two")
    parser.add_argument("--models", type=Path, required=True, help="the folder of workloads.py")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="turns per engine and prompt")
    arguments = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # for each thread of `read_bandwidth`
    print(f"Threads: {arguments.threads}.\n")
    print(f"| Model | Tokens a second | {BERTH} | {GENAI} | Ratio | {LLAMA} | Ratio | Memory |")
    print("| --- " * 8 + "|")
    for name in arguments.names or ("smollm2_genai_int4", "smollm2_genai_f32"):
        paths = {BERTH: fetch(arguments.models, name)}
        if (paths[BERTH] / "genai_config.json").exists():
            paths[GENAI] = paths[BERTH]
        if name == "smollm2_genai_int4" and find_spec("llama_cpp"):
            paths[LLAMA] = fetch_gguf(arguments.models)
        compare(paths, arguments.threads, arguments.rounds)


if __name__ == "__main__":
    main()
