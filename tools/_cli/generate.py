"""Generates text with a language model, from a folder as Optimum or ONNX Runtime GenAI writes it.

The text goes to standard output as it comes, and the speed to standard error.

examples:
  berth generate smollm2 --prompt "Why is the sky blue?"
  berth generate gpt2 --prompt "Once upon a time" --temperature 0.8 --top-p 0.95 --seed 1
  berth generate smollm2.berth --tokenizer smollm2 --prompt "Name three fish." --json
"""

import json
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from time import perf_counter
from typing import Any

from berth import InputError
from berth._targets import check_target

from .._generation.decoder import Decoder, Sampler, open_decoder
from .._generation.folder import Folder, find_model
from .arguments import amount, positive_number, whole_number
from .text import count_text, progress


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="FOLDER", help="or an ONNX file, or an artifact")
    add("--prompt", required=True, metavar="TEXT", help="- reads it from standard input")
    add("--max-tokens", type=positive_number, default=256, metavar="N", help="(default: 256)")
    add("--temperature", type=amount, default=0.0, metavar="T", help="(default: 0, the likeliest)")
    add("--top-p", type=_share, default=1.0, metavar="P", help="draw from this share (default: 1)")
    add("--seed", type=whole_number, metavar="N", help="(default: another for each run)")
    add("--raw", action="store_true", help="continue the prompt, without the chat template")
    add("--tokenizer", type=Path, metavar="FOLDER", help="(default: the model's folder)")
    add("--json", action="store_true", help="print the text, its tokens and the speed as JSON")
    add("--target", metavar="T", help="(default: the device's)")
    add("--device", metavar="D", help="cpu, hip, hip:N or sim (default: the target's hardware)")
    add("--threads", type=positive_number, metavar="N", help="CPU threads (default: all cores)")


def _share(text: str) -> float:
    if not 0 < (share := amount(text)) <= 1:
        raise ArgumentTypeError(f"{text!r} is not above 0 and at most 1")
    return share


def main(options: Namespace) -> None:
    model = find_model(options.model)
    folder = Folder(options.tokenizer) if options.tokenizer else Folder.near(model)
    text = sys.stdin.read() if options.prompt == "-" else options.prompt
    prompt, limit = folder.encode(text, is_raw=options.raw), folder.context_length
    if not prompt:
        raise InputError("the prompt is empty")
    if limit and len(prompt) > limit:
        raise InputError(
            f"the prompt is too long: it has {len(prompt):,} tokens, and the model takes at most "
            f"{limit:,}"
        )
    # The last token is never fed.
    capacity = min(len(prompt) + options.max_tokens - 1, limit or sys.maxsize)
    with progress(f"Opening {model.name}") as step:
        target = options.target and check_target(options.target)
        session = open_decoder(model, target, options.device, options.threads, progress=step)
    with session:
        result = _generate(Decoder(session, capacity), folder, prompt, capacity, options)
    if options.json:
        print(json.dumps(result, indent=2))
    else:
        print(flush=True)
        print(_summary(result), file=sys.stderr)


def _generate(
    decoder: Decoder, folder: Folder, prompt: list[int], capacity: int, options: Namespace
) -> dict[str, Any]:
    sample, ends = Sampler(options.temperature, options.top_p, options.seed), folder.end_tokens
    stream, tokens, shown = folder.vocabulary.stream(), list[int](), ""
    start = perf_counter()
    token = sample(decoder.feed(prompt))
    first = perf_counter()
    while token not in ends:
        tokens.append(token)
        if not options.json and (piece := stream(token)):
            print(piece, end="", flush=True)
            shown += piece
        if decoder.length == capacity:
            break
        token = sample(decoder.feed([token]))
    seconds, steps = perf_counter() - first, decoder.length - len(prompt)
    text = folder.vocabulary.decode(tokens)
    if not options.json and text.startswith(shown):  # the stream holds back a broken character
        print(text.removeprefix(shown), end="")
    stop = "max_tokens" if len(tokens) == options.max_tokens else "context_length"
    return {
        "text": text,
        "tokens": tokens,
        "stop_reason": "end_token" if token in ends else stop,
        "prompt_tokens": len(prompt),
        "generated_tokens": len(tokens),
        "prompt_tokens_per_second": len(prompt) / (first - start),
        "tokens_per_second": steps / seconds if steps else None,
    }


def _summary(result: dict[str, Any]) -> str:
    prompt, generated = (
        count_text(result[f"{n}_tokens"], "token") for n in ("prompt", "generated")
    )
    line = f"prompt: {prompt}, {result['prompt_tokens_per_second']:,.0f} tokens/s; "
    line += f"generated: {generated}"
    if speed := result["tokens_per_second"]:
        line += f", {speed:,.1f} tokens/s"
    return line + ("; the model's context is full" * (result["stop_reason"] == "context_length"))
