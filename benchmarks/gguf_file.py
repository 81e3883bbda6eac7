"""Writes a Llama checkpoint as llama.cpp reads it, with every matrix in Q4_0 and no tokenizer."""

import json
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (lets NumPy hold the checkpoint's bf16)
import numpy as np
from safetensors.numpy import load_file

_Q4_0 = gguf.GGMLQuantizationType.Q4_0


def write_q4_0(checkpoint: Path, path: Path) -> None:
    config = json.loads((checkpoint / "config.json").read_text())
    size = config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(draft := path.with_suffix(".partial"), "llama")
    writer.add_block_count(layers := config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for name, stored in load_file(checkpoint / "model.safetensors").items():
        own, array = names.get_name(name, (".weight",)), stored.astype(np.float32)
        if "q_proj" in name or "k_proj" in name:  # llama.cpp turns neighbours, not halves
            array = array.reshape(-1, 2, size // 2, array.shape[1]).swapaxes(1, 2)
            array = array.reshape(stored.shape)
        if array.ndim == 1:
            writer.add_tensor(own, array)
        else:
            writer.add_tensor(own, gguf.quantize(array, _Q4_0), raw_dtype=_Q4_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    draft.rename(path)
