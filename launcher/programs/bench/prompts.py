"""Prompts: random ones of given lengths, from the model's tokenizer where the image can load it, and conversations."""

from __future__ import annotations

import importlib
import json
import os
import random
from typing import Any

from launcher.programs import ProgramError
from launcher.programs.bench import is_built_in
from launcher.programs.bench.dataset import Conversation
from launcher.programs.bench.tools import waiter

# Low ids are special in most vocabularies.
_FIRST_ORDINARY_ID = 100
_FALLBACK_VOCABULARY = 4096
#: How many tokens at the start of a prompt are drawn one by one, so that no two prompts share a cached prefix.
_LEAD = 4
#: Text has about this many characters in a token, or fewer.
_TOKEN_CHARACTERS = 5
# DeepSeek-V4 has no template in its files. This is one user turn, without thinking, as its engines encode it.
_DEEPSEEK_V4 = ("<\uff5cbegin\u2581of\u2581sentence\uff5c><\uff5cUser\uff5c>", "<\uff5cAssistant\uff5c></think>")


class Prompts:
    """Prompts are text if there is a tokenizer, as sa-bench's are, and otherwise token ids."""

    def __init__(
        self, model: str, chat_template: bool, custom: str | None = None, mode: str | None = None, trusts: bool = False
    ) -> None:
        """`trusts` if the code in the model's repository may be run."""
        # Its threads do not survive a fork.
        os.environ["TOKENIZERS_PARALLELISM"] = "false"
        self._is_deepseek_v4 = mode == "deepseek_v4" or bool(custom and is_built_in(custom))
        self._tokenizer: Any = None
        self._why_none = ""
        if custom and not is_built_in(custom):
            self._tokenizer = _load_custom(model, custom, trusts)
        else:
            self._tokenizer, self._why_none = _load_tokenizer(model, mode, trusts)
        self._vocabulary = self._tokenizer.vocab_size if self._tokenizer is not None else _vocabulary(model)
        self.format = "token_ids" if self._tokenizer is None else "text"
        self.chat_template = chat_template and self._has_template()
        #: The tokens that the template adds.
        self.overhead = len(self._encode(self._wrap("a"))) - 1 if self.chat_template else 0

    def shortcoming(self, wants_template: bool) -> str:
        """Say how the prompts differ from those that were asked for."""
        if self._tokenizer is not None:
            return "the model's chat template could not be loaded, so the prompts are sent without it, and so marked"
        sent = "token ids without the chat template" if wants_template else "token ids"
        return f"the tokenizer could not be loaded ({self._why_none}), so the prompts are sent as {sent}, and so marked"

    def make(self, length: int, rng: random.Random) -> str | list[int]:
        """Return a prompt of `length` tokens, its template included, that shares no prefix with another."""
        length = max(length - self.overhead, 1)
        ordinary = range(min(_FIRST_ORDINARY_ID, self._vocabulary // 2), self._vocabulary)
        start = rng.randrange(len(ordinary))
        run = [ordinary[(start + step) % len(ordinary)] for step in range(length - _LEAD)]
        ids = rng.choices(ordinary, k=min(length, _LEAD)) + run
        if self._tokenizer is None:
            return ids
        # Text does not encode back to the ids that it came from, so it is cut or padded until it has their number.
        for _ in range(10):
            text: str = self._tokenizer.decode(ids)
            ids = self._encode(text)
            if len(ids) == length:
                break
            ids = ids[:length] + rng.choices(ordinary, k=max(length - len(ids), 0))
        return self._wrap(text) if self.chat_template else text

    def count(self, text: str) -> int:
        """Return the tokens in `text`. Without a tokenizer it is a low estimate."""
        return len(text) // _TOKEN_CHARACTERS if self._tokenizer is None else len(self._encode(text))

    def render(self, conversation: Conversation) -> str | None:
        """Return a conversation in the model's chat template, or None if that cannot be done here."""
        if self._is_deepseek_v4 or not self._has_template():
            return None
        tools = {"tools": conversation.tools} if conversation.tools else {}
        try:
            template = self._tokenizer.apply_chat_template
            text = str(template(conversation.messages, add_generation_prompt=True, tokenize=False, **tools))
        except Exception as error:  # Whatever the model's template raises.
            fix = "change its messages as the template asks, or set benchmark.use_chat_template: false"
            message = f"{conversation.place}: the model's chat template refuses this conversation: {error}"
            raise ProgramError(message, fix) from error
        return text

    def _has_template(self) -> bool:
        try:
            return self._tokenizer is not None and bool(self._wrap("a"))
        except Exception:  # Whatever a tokenizer without one raises.
            return False

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))

    def _wrap(self, text: str) -> str:
        if self._is_deepseek_v4:
            return text.join(_DEEPSEEK_V4)
        messages = [{"role": "user", "content": text}]
        return str(self._tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False))


def _load_tokenizer(model: str, mode: str | None, trusts: bool) -> tuple[Any, str]:
    """Return the tokenizer, or None and the reason."""
    was_there, wait = os.path.exists(model), waiter(model)
    try:
        import transformers

        try:
            slow = {"use_fast": False} if mode == "slow" else {}
            return transformers.AutoTokenizer.from_pretrained(model, trust_remote_code=trusts, **slow), ""
        except Exception:  # A model that is newer than the library still has its tokenizer.json.
            return transformers.PreTrainedTokenizerFast.from_pretrained(model), ""
    except Exception as error:  # Whatever the image's libraries raise.
        if was_there and not os.path.exists(model):
            wait()
            return _load_tokenizer(model, mode, trusts)
        return None, f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


def _load_custom(model: str, name: str, trusts: bool) -> Any:
    module, _, attribute = name.rpartition(".")
    try:
        return getattr(importlib.import_module(module), attribute).from_pretrained(model, trust_remote_code=trusts)
    except Exception as error:  # Whatever the user's class raises.
        fix = "name a class with from_pretrained, as module.Class, and put it on PYTHONPATH with benchmark.env"
        raise ProgramError(f"benchmark.custom_tokenizer {name} cannot be loaded: {error}", fix) from error


def _vocabulary(model: str) -> int:
    try:
        with open(os.path.join(model, "config.json"), encoding="utf-8") as stream:
            config = json.load(stream)
        # The top of a vocabulary is special tokens and padding.
        return int(config.get("text_config", config)["vocab_size"] * 0.9)
    except (OSError, ValueError, KeyError, TypeError):
        return _FALLBACK_VOCABULARY
