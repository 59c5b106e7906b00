"""Write a recipe and a cluster file to start from. A file that is already there is kept.

With --model and --image, the recipe has one SGLang prefill worker and one decode worker. Otherwise it is an example.

examples:
  pdctl init && pdctl launch -f recipe.yaml --local
  pdctl init --model hf:Qwen/Qwen3-8B --image lmsysorg/sglang:v0.5.21
  pdctl init --list
  pdctl init --example gb200/minimax-m3.1-flash --hardware gb200 campaign/
"""

import argparse
import json
import os
import re
import shlex
from argparse import ArgumentTypeError
from pathlib import Path

from launcher.cli.output import Output
from launcher.cli.saving import create
from launcher.diagnostics import choose_from, refusal, writing
from launcher.files import shipped
from launcher.recipe.cluster import CLUSTER_FILE

_DEFAULT = "quickstart"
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


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", default=".", type=Path, metavar="DIR")
    about = f"the recipe to copy (default: {_DEFAULT})"
    parser.add_argument("--example", default=_DEFAULT, metavar="NAME", help=about)
    parser.add_argument("--model", type=_model, help="hf:NAME on Hugging Face, a folder, or the cluster file's alias")
    parser.add_argument("--image", type=_image, help="an image with SGLang: a registry's name, file, alias, or none")
    hardware = sorted(path.stem for path in shipped("slurm").glob("gb*.yaml"))
    parser.add_argument("--hardware", choices=hardware, help="write that rack's cluster file, not an empty one")
    parser.add_argument("--list", action="store_true", help="list the example recipes")


def run(args: argparse.Namespace, out: Output) -> int:
    # A name that the user typed is never the default's own object, even if it is equal.
    if (args.model or args.image) and (args.example is not _DEFAULT or args.list):
        args.parser.error("--model and --image write a new recipe, so they cannot be used with --example or --list")
    if args.model and not args.image:
        args.parser.error("--model needs --image: add --image lmsysorg/sglang:TAG, or --image none to use no container")
    if args.image and not args.model:
        args.parser.error("--image needs --model: add --model hf:ORG/NAME, or --model with the model's folder")
    if args.list:
        for name in _examples():
            out.either({"example": name}, name)
        return 0
    recipe = _first_recipe(args.model, args.image).encode() if args.model else _example(args.example)
    cluster = (shipped("slurm") / f"{args.hardware or 'starter'}.yaml").read_bytes()
    for name, content in {"recipe.yaml": recipe, CLUSTER_FILE: cluster}.items():
        written = _write_new(args.folder / name, content)
        out.object({"file": str(args.folder / name), "written": written})
        out.say(f"{'Wrote' if written else 'Kept the existing'} {args.folder / name}")
    file = shlex.quote(str(args.folder / "recipe.yaml"))
    out.say(f"Next: pdctl dry-run -f {file}")
    if args.model:
        out.say(f"Then: pdctl fetch -f {file} && pdctl launch -f {file} --wait")
    return 0


def _examples() -> dict[str, Path]:
    top = shipped("recipes")
    return {str(path.relative_to(top).with_suffix("")): path for path in sorted(top.rglob("*.yaml"))}


def _example(name: str) -> bytes:
    examples = _examples()
    if name not in examples:
        raise refusal("no-such-example", f"there is no example {name}", choose_from(name, examples))
    return examples[name].read_bytes()


def _write_new(path: Path, content: bytes) -> bool:
    if path.exists():
        return False
    with writing(path, "name a folder that you can write to: pdctl init DIR"):
        path.parent.mkdir(parents=True, exist_ok=True)
        create(path, content)
    return True


def _first_recipe(model: str, image: str) -> str:
    stem = re.sub(r"[^a-z0-9.]+", "-", os.path.basename(model.removeprefix("hf:").rstrip("/")).lower())
    values = {"name": f"{stem[:50].strip('-.') or 'model'}-1p1d", "model": model, "image": image}
    # A JSON string is a YAML string, whatever it holds.
    return _RECIPE.format(**{key: json.dumps(value, ensure_ascii=False) for key, value in values.items()})


def _model(word: str) -> str:
    """Return `--model` as the recipe has it."""
    if word.startswith(("http://", "https://")) or (word.startswith("hf:") and not _HUB_NAME.fullmatch(word[3:])):
        raise ArgumentTypeError(f"{word!r} is not the name of a model on Hugging Face; write it as hf:Qwen/Qwen3-8B")
    if "/" in word and _HUB_NAME.fullmatch(word) and not os.path.exists(word):
        raise ArgumentTypeError(f"there is no folder {word!r}; for the model on Hugging Face, write hf:{word}")
    path = _checked(os.path.abspath(word) if os.path.isdir(word) or word.startswith(("./", "../")) else word)
    if not path.startswith(("hf:", "builtin:")) and re.search("[,:]", path):
        raise ArgumentTypeError(f"{path!r} has a comma or colon, so it cannot be mounted; name a link to it")
    return path


def _image(word: str) -> str:
    """Return `--image` as the recipe has it."""
    return _checked(os.path.abspath(word) if os.path.isfile(word) or word.startswith(("./", "../")) else word)


def _checked(word: str) -> str:
    if not (word.strip() and word.isprintable() and len(word) <= _LONGEST):
        raise ArgumentTypeError(f"{word[:80]!r} must be one line of 1 to {_LONGEST:,} printable characters")
    return word
