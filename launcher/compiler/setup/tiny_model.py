"""`builtin:tiny`: a tokenizer and a config that are enough for Dynamo's mocker, with no download."""

from __future__ import annotations

import json
from functools import cache

from launcher.plan import File

# The mocker emits ids in the thousands. One that decodes to nothing is not streamed, so each must be a word.
VOCABULARY = 4096
_END = "<|end|>"


@cache
def tiny_model_files() -> tuple[File, ...]:
    # Byte-level BPE writes each byte as one printable character.
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    alphabet = [chr(code) for code in (*printable, *range(256, 256 + 256 - len(printable)))]
    tokens = [_END, *alphabet]
    tokens += [f"\u0120w{number}" for number in range(len(tokens), VOCABULARY)]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    switches = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": 0, "content": _END, "special": True, **switches}],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {
            "type": "BPE",
            "vocab": {token: n for n, token in enumerate(tokens)},
            "merges": [],
            "ignore_merges": True,
        },
    }
    length = 1 << 20
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": VOCABULARY,
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "max_position_embeddings": length,
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": _END,
        "model_max_length": length,
        "chat_template": "{% for message in messages %}{{ message['content'] }}\n{% endfor %}",
    }
    contents = {"tokenizer": tokenizer, "config": config, "tokenizer_config": settings}
    return tuple(File(f"model/{name}.json", json.dumps(content)) for name, content in contents.items())
