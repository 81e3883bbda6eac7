"""Text to tokens and back, by the `tokenizers` library."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from berth import InputError, ModelError


class Vocabulary:
    """The library changed its API in release 1, and `transformers` still installs an older one."""

    def __init__(self, file: Path) -> None:
        if not file.is_file():
            raise InputError(f"there is no {file}; name the folder that has one with --tokenizer")
        try:
            tokenizer: Any = Tokenizer.from_file(str(file))
            if hasattr(tokenizer, "compile"):
                tokenizer.truncation = tokenizer.padding = None
                tokenizer = tokenizer.compile()
            else:
                tokenizer.no_truncation()
                tokenizer.no_padding()
        except Exception as error:  # the library has no class of its own
            raise ModelError(f"{file} is not a tokenizer: {error}") from None
        self._tokenizer = tokenizer

    def token(self, text: str) -> int | None:
        token: int | None = self._tokenizer.token_to_id(text)
        return token

    def encode(self, text: str, *, add_special_tokens: bool = True) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(tokens))

    def stream(self) -> Callable[[int], str | None]:
        """Takes tokens one by one, and gives the text that each completes."""
        if hasattr(self._tokenizer, "decode_stream"):
            stream: Any = self._tokenizer.decode_stream(skip_special_tokens=True)
            return partial(stream.step)
        old: Any = DecodeStream
        return partial(old(skip_special_tokens=True).step, self._tokenizer)
