"""Write a SmolLM2 checkpoint as GGUF, the one format that llama-server reads."""

from contextlib import closing
from pathlib import Path

import gguf
from transformers import AutoModelForCausalLM, AutoTokenizer


def write_gguf(checkpoint: Path, target: Path) -> None:
    model = AutoModelForCausalLM.from_pretrained(checkpoint, dtype="float32")
    with closing(gguf.GGUFWriter(target, arch="llama")) as file:
        _describe_network(file, model.config)
        _describe_vocabulary(file, checkpoint)
        names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, model.config.num_hidden_layers)
        # The output layer is tied to the embeddings, so it is not listed, and need not be.
        for path, parameter in model.named_parameters():
            layer, _, kind = path.rpartition(".")
            array = parameter.detach().numpy()
            if layer.endswith(("q_proj", "k_proj")):
                array = array[_rotary_order(len(array), model.config.head_dim)]
            # In float32, which generic builds of llama.cpp multiply faster than float16.
            file.add_tensor(f"{names[layer]}.{kind}", array)
        file.write_header_to_file()
        file.write_kv_data_to_file()
        file.write_tensors_to_file()


def _rotary_order(rows: int, head_size: int) -> list[int]:
    """Transformers rotates a head's row i with row i + half, and llama.cpp rotates neighbours."""
    half = head_size // 2
    return [
        head + i + offset
        for head in range(0, rows, head_size)
        for i in range(half)
        for offset in (0, half)
    ]


def _describe_network(file: gguf.GGUFWriter, config) -> None:
    counts = {
        "block_count": config.num_hidden_layers,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.num_key_value_heads,
    }
    for key, count in counts.items():
        file.add_uint32(f"llama.{key}", count)
    file.add_float32("llama.attention.layer_norm_rms_epsilon", config.rms_norm_eps)
    file.add_float32("llama.rope.freq_base", config.rope_parameters["rope_theta"])


def _describe_vocabulary(file: gguf.GGUFWriter, checkpoint: Path) -> None:
    tokenizer = AutoTokenizer.from_pretrained(checkpoint)
    ids = range(len(tokenizer))
    control, normal = gguf.TokenType.CONTROL, gguf.TokenType.NORMAL
    added = tokenizer.added_tokens_decoder
    file.add_string("tokenizer.ggml.model", "gpt2")
    file.add_string("tokenizer.ggml.pre", "smollm")
    file.add_array("tokenizer.ggml.tokens", tokenizer.convert_ids_to_tokens(ids))
    file.add_array("tokenizer.ggml.token_type", [control if i in added else normal for i in ids])
    # The merges, the special tokens' ids and the chat template.
    gguf.SpecialVocab(checkpoint, load_merges=True).add_to_gguf(file, quiet=True)
