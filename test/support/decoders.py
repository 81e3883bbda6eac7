"""Small made-up decoders, spelled as ONNX Runtime GenAI's builder spells real ones."""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper
from tokenizers import Tokenizer, models, pre_tokenizers

from .node_models import vendor_model

VOCABULARY, HEADS, SHARED, HEAD = 80, 4, 2, 16
WIDTH, POSITIONS = HEADS * HEAD, 64
TEMPLATE = "{{ bos_token }} {% for m in messages %}{{ m.content }} {% endfor %}w2"


def quantized(name, columns, depth, bits=4, block=32, seed=0, dtype=np.float32):
    """The codes and scales of a `MatMulNBits`, as NAME and NAME_scales."""
    random, blocks = np.random.default_rng([seed, columns, depth]), -(-depth // block)
    codes = random.integers(0, 256, (columns, blocks, block * bits // 8), np.uint8)
    scales = random.uniform(-3, 3, (columns, blocks)) / 2**bits / depth**0.5
    return {name: codes, f"{name}_scales": scales.astype(dtype)}


def decoder(is_quantized=False, layers=2, accuracy_level=0, window=None):
    """Its embedding is tied to its last product. With a `window`, its caches are windowed."""
    windowed = f", local_window_size={window}, sliding_window_cache=1" if window else ""
    random, weights, nodes = np.random.default_rng(1), {}, []

    def product(result, source, name, depth, columns):
        if is_quantized:
            weights.update(quantized(name, columns, depth, seed=len(weights)))
            sizes = f"K={depth}, N={columns}, block_size=32, accuracy_level={accuracy_level}"
            nodes.append(f"{result} = ms.MatMulNBits<{sizes}>({source}, {name}, {name}_scales)")
        else:
            weights[name] = np.float32(random.normal(size=(depth, columns)) / depth**0.5)
            nodes.append(f"{result} = MatMul({source}, {name})")

    angles = np.outer(np.arange(POSITIONS), 100.0 ** -(np.arange(HEAD // 2) / (HEAD // 2)))
    weights |= {"COS": np.float32(np.cos(angles)), "SIN": np.float32(np.sin(angles))}
    weights |= {"ONE": np.array(1), "ROWS": np.array([1]), "FLAT": np.array([VOCABULARY, -1])}
    weights["G"] = np.float32(random.uniform(0.5, 1.5, WIDTH))
    nodes.append(
        "count = ReduceSum<keepdims=0>(attention_mask, ROWS)  less = Sub(count, ONE) "
        "last = Cast<to=6>(less)  shape = Shape(attention_mask)  length = Gather(shape, ONE) "
        "total = Cast<to=6>(length)"
    )
    nodes.append(
        "table = Reshape(E, FLAT) "
        "sum0 = ms.GatherBlockQuantized<block_size=32>(table, input_ids, E_scales)"
        if is_quantized
        else "table = Transpose(E)  sum0 = Gather(table, input_ids)"
    )
    nodes.append("x0 = SimplifiedLayerNormalization(sum0, G)")
    skip = "ms.SkipSimplifiedLayerNormalization<epsilon=0.00001>"
    for n in range(layers):
        product(f"qkv{n}", f"x{n}", f"QKV{n}", WIDTH, (HEADS + 2 * SHARED) * HEAD)
        nodes.append(
            f"a{n}, key{n}, value{n} = ms.GroupQueryAttention"
            f"<num_heads={HEADS}, kv_num_heads={SHARED}, do_rotary=1{windowed}>"
            f'(qkv{n}, "", "", past_key{n}, past_value{n}, last, total, COS, SIN)'
        )
        product(f"o{n}", f"a{n}", f"O{n}", WIDTH, WIDTH)
        nodes.append(f'm{n}, "", "", r{n} = {skip}(sum{n}, o{n}, G)')
        for name in ("gate", "up"):
            product(f"{name}{n}", f"m{n}", f"{name.upper()}{n}", WIDTH, 96)
        nodes.append(f"s{n} = Sigmoid(gate{n})  g{n} = Mul(gate{n}, s{n})  h{n} = Mul(g{n}, up{n})")
        product(f"d{n}", f"h{n}", f"DOWN{n}", 96, WIDTH)
        nodes.append(f'x{n + 1}, "", "", sum{n + 1} = {skip}(r{n}, d{n}, G)')
    product("logits", f"x{layers}", "E", WIDTH, VOCABULARY)
    return _with_signature(vendor_model(" ".join(nodes), {}, **weights), layers)


def _with_signature(model, layers):
    graph, value, names = model.graph, helper.make_tensor_value_info, {}
    graph.input.append(value("input_ids", TensorProto.INT64, ["batch", "sequence"]))
    graph.input.append(value("attention_mask", TensorProto.INT64, ["batch", "total"]))
    graph.output.append(value("logits", TensorProto.FLOAT, ["batch", "sequence", VOCABULARY]))
    for n, kind in ((n, kind) for n in range(layers) for kind in ("key", "value")):
        past, present = f"past_key_values.{n}.{kind}", f"present.{n}.{kind}"
        names |= {f"past_{kind}{n}": past, f"{kind}{n}": present}
        graph.input.append(value(past, TensorProto.FLOAT, ["batch", SHARED, "past", HEAD]))
        graph.output.append(value(present, TensorProto.FLOAT, ["batch", SHARED, "total", HEAD]))
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    return model


def empty_cache(model: onnx.ModelProto, batch, rows=0):
    names = (value.name for value in model.graph.input if value.name.startswith("past"))
    return {name: np.zeros((batch, SHARED, rows, HEAD), np.float32) for name in names}


def write_folder(model, folder):
    """As an exporter leaves it, with a tokenizer whose words are `w0`, `w1` and so on."""
    folder.mkdir(exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    tokenizer = Tokenizer(models.WordLevel({f"w{n}": n for n in range(VOCABULARY)}, unk_token="w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "config.json").write_text(json.dumps({"max_position_embeddings": POSITIONS}))
    settings = {"chat_template": TEMPLATE, "bos_token": {"content": "w1"}}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder
