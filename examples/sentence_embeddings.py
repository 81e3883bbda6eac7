"""Finds the sentence closest to a query, with MiniLM's embeddings.

pip install "tokenizers>=1,<2" huggingface_hub
python examples/sentence_embeddings.py "How do I moor a boat?"
"""

import argparse

import numpy as np

import berth

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MOST_TOKENS = 256
SENTENCES = [
    "Tie the bow line to the cleat before you step onto the dock.",
    "The compiler packs all buffers into one arena.",
    "Knead the dough until it springs back.",
]


def embed(session: berth.Session, tokens: list[int]) -> np.ndarray:
    """The mean of the tokens' states, scaled to length 1."""
    ids = np.array([tokens])
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    mean = session.run(None, feed)[0][0].mean(axis=0)
    return mean / np.linalg.norm(mean)


def download(file: str) -> str:
    from huggingface_hub import hf_hub_download

    return hf_hub_download(REPOSITORY, file)


def main() -> None:
    from tokenizers import Tokenizer, Truncation

    parser = argparse.ArgumentParser(description="Ranks a few sentences by a query.")
    parser.add_argument("query")
    parser.add_argument("--model", help=f"an ONNX file; by default that of {REPOSITORY}")
    parser.add_argument("--tokenizer", help="the model's tokenizer.json")
    options = parser.parse_args()

    tokenizer = Tokenizer.from_file(options.tokenizer or download("tokenizer.json"))
    tokenizer.padding, tokenizer.truncation = None, Truncation(max_length=MOST_TOKENS)
    encode = tokenizer.compile().encode
    with berth.Session(options.model or download("onnx/model.onnx")) as session:
        query, *others = (embed(session, encode(text).ids) for text in [options.query, *SENTENCES])
    for score, sentence in sorted(zip(others @ query, SENTENCES, strict=True), reverse=True):
        print(f"{score:5.2f}  {sentence}")


if __name__ == "__main__":
    main()
