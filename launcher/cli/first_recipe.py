"""The recipe that `init --model --image` writes, and the checks of those two options."""

from __future__ import annotations

import json
import os
import re
from argparse import ArgumentTypeError

_LONGEST = 1024
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_RECIPE = """\
# One prefill worker and one decode worker of SGLang, behind SGLang's router, and a short benchmark.
schema: 2
name: {name}

model:
  path: {model}
  container: {image}

engine: sglang
frontend:
  type: sglang-router
  enable_multiple_frontends: false

# `args` are SGLang's own flags. For a model that needs more than one GPU, raise `gpus` and `tp-size` together.
roles:
  prefill:
    workers: 1
    gpus: 1
    args:
      tp-size: 1
      disaggregation-transfer-backend: mooncake
  decode:
    workers: 1
    gpus: 1
    args:
      tp-size: 1
      disaggregation-transfer-backend: mooncake

# To serve until you cancel the job, launch with --serve-only.
benchmark:
  type: sa-bench
  isl: 1024
  osl: 128
  concurrencies: [1, 8]
"""


def text(model: str, image: str) -> str:
    stem = re.sub(r"[^a-z0-9.]+", "-", os.path.basename(model.removeprefix("hf:").rstrip("/")).lower())
    values = {"name": f"{stem[:50].strip('-.') or 'model'}-1p1d", "model": model, "image": image}
    # A JSON string is a YAML string, whatever it holds.
    return _RECIPE.format(**{key: json.dumps(value, ensure_ascii=False) for key, value in values.items()})


def model(word: str) -> str:
    """Return `--model` as the recipe has it."""
    if word.startswith(("http://", "https://")) or (word.startswith("hf:") and not _HUB_NAME.fullmatch(word[3:])):
        raise ArgumentTypeError(f"{word!r} is not the name of a model on Hugging Face; write it as hf:Qwen/Qwen3-8B")
    if "/" in word and _HUB_NAME.fullmatch(word) and not os.path.exists(word):
        raise ArgumentTypeError(f"there is no folder {word!r}; for the model on Hugging Face, write hf:{word}")
    path = _checked(os.path.abspath(word) if os.path.isdir(word) or word.startswith(("./", "../")) else word)
    if not path.startswith(("hf:", "builtin:")) and re.search("[,:]", path):
        raise ArgumentTypeError(f"{path!r} has a comma or colon, so it cannot be mounted; name a link to it")
    return path


def image(word: str) -> str:
    """Return `--image` as the recipe has it."""
    return _checked(os.path.abspath(word) if os.path.isfile(word) or word.startswith(("./", "../")) else word)


def _checked(word: str) -> str:
    if not (word.strip() and word.isprintable() and len(word) <= _LONGEST):
        raise ArgumentTypeError(f"{word[:80]!r} must be one line of 1 to {_LONGEST:,} printable characters")
    return word
