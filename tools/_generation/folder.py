"""A language model's files, as Optimum or ONNX Runtime GenAI writes them."""

import json
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

import jinja2.sandbox

from berth import InputError, ModelError

from .vocabulary import Vocabulary

_MODELS = ("model.onnx", "decoder_model_merged.onnx", "decoder_with_past_model.onnx")
_LENGTHS = ("context_length", "max_position_embeddings", "n_positions", "max_seq_len")


def find_model(path: Path) -> Path:
    if not path.is_dir():
        if not path.exists():
            raise InputError(f"{path} does not exist")
        return path
    named = _read_json(path / "genai_config.json").get("model", {}).get("decoder", {})
    names = [named["filename"]] if "filename" in named else _MODELS
    for file in (folder / name for folder in (path, path / "onnx") for name in names):
        if file.is_file():
            return file
    raise InputError(f"{path} has no {' or '.join(names)}; give the model's file instead")


class Folder:
    """The tokenizer and the settings that belong to a model."""

    def __init__(self, path: Path) -> None:
        self._path, self.vocabulary = path, Vocabulary(path / "tokenizer.json")
        self._of_tokenizer = _read_json(path / "tokenizer_config.json")
        self._settings = [
            _read_json(path / "genai_config.json").get("model", {}),
            _read_json(path / "generation_config.json"),
            _read_json(path / "config.json"),
        ]

    @classmethod
    def near(cls, model: Path) -> "Folder":
        """Hugging Face keeps ONNX files in a folder below the tokenizer's."""
        folder = model.parent
        is_below = folder.name == "onnx" and not (folder / "tokenizer.json").exists()
        return cls(folder.parent if is_below else folder)

    @property
    def context_length(self) -> int | None:
        """The most tokens that the model takes."""
        values = (settings.get(name) for settings in self._settings for name in _LENGTHS)
        return next((value for value in values if isinstance(value, int) and value > 0), None)

    @property
    def end_tokens(self) -> set[int]:
        found = [self.vocabulary.token(self._special_tokens().get("eos_token", ""))]
        for value in (settings.get("eos_token_id") for settings in self._settings):
            found += value if isinstance(value, list) else [value]
        return {token for token in found if isinstance(token, int)}

    def encode(self, prompt: str, *, is_raw: bool = False) -> list[int]:
        """Unless it is raw, the prompt becomes a user's message, if there is a chat template."""
        try:
            prompt.encode()
        except UnicodeEncodeError:
            raise InputError("the prompt is not valid UTF-8") from None
        if is_raw or not (template := self._chat_template()):
            return self.vocabulary.encode(prompt)
        messages = [{"role": "user", "content": prompt}]
        try:
            text = (
                _templates()
                .from_string(template)
                .render(messages=messages, add_generation_prompt=True, **self._special_tokens())
            )
        except (jinja2.TemplateError, TypeError, ValueError) as error:
            raise ModelError(
                f"the chat template of {self._path} fails: {error}; --raw leaves it out"
            ) from None
        return self.vocabulary.encode(text, add_special_tokens=False)

    def _chat_template(self) -> str | None:
        if (file := self._path / "chat_template.jinja").is_file():
            return file.read_text("utf-8", "replace")
        given = self._of_tokenizer.get("chat_template")
        if isinstance(given, list):
            given = {each.get("name"): each.get("template") for each in given}.get("default")
        return given if isinstance(given, str) else None

    def _special_tokens(self) -> dict[str, str]:
        named = ((n, v) for n, v in self._of_tokenizer.items() if n.endswith("_token"))
        texts = {name: v.get("content") if isinstance(v, dict) else v for name, v in named}
        return {name: text for name, text in texts.items() if isinstance(text, str)}


def _read_json(file: Path) -> dict[str, Any]:
    """A file that is missing says nothing."""
    try:
        settings = json.loads(file.read_bytes()) if file.is_file() else {}
    except ValueError as error:
        raise ModelError(f"{file} is not valid JSON: {error}") from None
    if not isinstance(settings, dict):
        raise ModelError(f"{file} holds no JSON object")
    return settings


@cache
def _templates() -> jinja2.Environment:
    """A template comes with a download, so it runs in a sandbox."""

    def refuse(message: str) -> NoReturn:
        raise jinja2.TemplateError(message)

    templates = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    templates.globals.update(raise_exception=refuse, strftime_now=datetime.now().strftime)
    return templates
