"""Random prompts of given lengths, from the model's own tokenizer where the image can load it."""

from __future__ import annotations

import json
import os
import random
from typing import Any

from launcher.clients import report

# Low ids are special in most vocabularies.
_FIRST_ORDINARY_ID = 100
_FALLBACK_VOCABULARY = 4096


class Prompts:
    """Prompts are text if there is a tokenizer, as sa-bench's are, and otherwise token ids."""

    def __init__(self, model: str, chat_template: bool) -> None:
        self._tokenizer = _load_tokenizer(model)
        self._vocabulary = self._tokenizer.vocab_size if self._tokenizer else _vocabulary(model)
        self.format = "text" if self._tokenizer else "token_ids"
        self.chat_template = chat_template and bool(self._tokenizer and self._tokenizer.chat_template)
        if chat_template and not self.chat_template:
            report("warning", "the model's chat template is not at hand, so the prompts go without it")
        self._overhead = len(self._encode(self._wrap(""))) if self.chat_template else 0

    def make(self, length: int, rng: random.Random) -> str | list[int]:
        """Return a prompt of about `length` tokens that shares no prefix with another."""
        length = max(length - self._overhead, 1)
        span = self._vocabulary - _FIRST_ORDINARY_ID
        start = rng.randrange(span)
        ids = [_FIRST_ORDINARY_ID + (start + step) % span for step in range(length)]
        if not self._tokenizer:
            return ids
        # Text does not encode back to the ids that it came from, and is usually longer.
        text: str = self._tokenizer.decode(self._encode(self._tokenizer.decode(ids))[:length])
        return self._wrap(text) if self.chat_template else text

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))

    def _wrap(self, text: str) -> str:
        messages = [{"role": "user", "content": text}]
        return str(self._tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False))


def _load_tokenizer(model: str) -> Any:
    try:
        from transformers import AutoTokenizer

        return AutoTokenizer.from_pretrained(model, trust_remote_code=True)
    except Exception as error:  # Whatever the image's libraries raise.
        print(f"no tokenizer ({type(error).__name__}: {error}); sending token ids", flush=True)
        return None


def _vocabulary(model: str) -> int:
    try:
        with open(os.path.join(model, "config.json"), encoding="utf-8") as stream:
            config = json.load(stream)
        # The top of a vocabulary is special tokens and padding.
        return int(config.get("text_config", config)["vocab_size"] * 0.9)
    except (OSError, ValueError, KeyError, TypeError):
        return _FALLBACK_VOCABULARY
