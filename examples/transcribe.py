"""Transcribes up to 30 seconds of English speech with Whisper.

    optimum-cli export onnx --model openai/whisper-tiny \\
        --task automatic-speech-recognition-with-past whisper
    espeak-ng -w speech.wav "The ferry leaves the harbor in the morning."
    python examples/transcribe.py whisper speech.wav

The decoder's state holds both caches: its own, which grows, and the encoder's, which the first step
computes. The example needs `transformers` for the spectrogram and the tokens.
"""

import argparse
import json
import wave
from pathlib import Path

import numpy as np
from transformers import WhisperProcessor

import berth

RATE = 16000
PROMPT = ("<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>")


def read_speech(path: Path) -> np.ndarray:
    """One channel at Whisper's rate, from a WAV file with 16-bit samples."""
    with wave.open(str(path)) as file:
        if file.getsampwidth() != 2:
            raise SystemExit(f"{path} doesn't have 16-bit samples")
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 2**15
        samples, rate = samples.reshape(-1, file.getnchannels()).mean(1), file.getframerate()
    count = len(samples) * RATE // rate
    return np.fft.irfft(np.fft.rfft(samples), count) * RATE / rate


def transcribe(folder: Path, speech: np.ndarray) -> str:
    processor = WhisperProcessor.from_pretrained(folder)
    config = json.loads((folder / "config.json").read_text())
    features = processor(speech, sampling_rate=RATE, return_tensors="np").input_features
    with berth.Session(folder / "encoder_model.onnx", dims={"batch_size": 1}) as encoder:
        (encoded,) = encoder.run(None, {"input_features": features})

    tokens = new = processor.tokenizer.convert_tokens_to_ids(PROMPT)
    with berth.Session(folder / "decoder_model_merged.onnx", dims={"batch_size": 1}) as decoder:
        state = decoder.new_state(capacity=config["max_target_positions"])
        names = [each.name for each in decoder.get_inputs()]
        while state.length < state.capacity and tokens[-1] != config["eos_token_id"]:
            feed = {
                "input_ids": np.array([new]),
                "encoder_hidden_states": encoded,
                "use_cache_branch": np.array([state.length > 0]),
            }
            if "cache_position" in names:
                feed["cache_position"] = np.arange(state.length, len(tokens))
            (logits,) = decoder.run(["logits"], feed, state=state)
            new = [int(logits[0, -1].argmax())]
            tokens = tokens + new
    return processor.decode(tokens, skip_special_tokens=True).strip()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="as Optimum writes it")
    parser.add_argument("speech", type=Path, help="a WAV file")
    arguments = parser.parse_args()
    print(transcribe(arguments.folder, read_speech(arguments.speech)))


if __name__ == "__main__":
    main()
