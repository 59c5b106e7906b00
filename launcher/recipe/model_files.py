"""Reads a model's size and config from its files, for the checks of GPU memory."""

import contextlib
import json
import os
import re
from typing import Any

import msgspec
from msgspec import Struct

from launcher.recipe.cluster import Site
from launcher.recipe.fetched import repository_in

_MAX_JSON = 100 << 20
_ATTENTION = r"\.(self_attn|attn|attention|linear_attn)\."


class Model(Struct, frozen=True):
    """A checkpoint's bytes by how they are split over ranks. With only an index, they are all `other`."""

    other: int
    attention: int = 0
    experts: int = 0
    config: dict[str, Any] = {}
    quantized: bool = False

    @property
    def bytes(self) -> int:
        return self.other + self.attention + self.experts


class ModelFiles:
    """Reads each model once, however many topologies ask."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._models: dict[str, Model | None] = {}

    def get(self, source: str) -> Model | None:
        """Return the model in a directory, or an `hf:` model that was fetched or is in this user's cache."""
        if source not in self._models:
            self._models[source] = self._cached(source[3:]) if source.startswith("hf:") else _read_if_whole(source)
        return self._models[source]

    def _cached(self, name: str) -> Model | None:
        if fetched := [model for model in self._site.fetched.models if model.name == name]:
            return _read_if_whole(fetched[0].path)
        environ = self._site.environ
        home = environ.get("HF_HOME") or self._site.expand("~/.cache/huggingface")
        return read_cached_model(environ.get("HF_HUB_CACHE") or f"{home}/hub", name, "main")


def read_cached_model(hub: str, name: str, revision: str) -> Model | None:
    """Return a model in a Hugging Face cache. `revision` is a branch, a tag or a commit."""
    repository = repository_in(hub, name)
    with contextlib.suppress(OSError, ValueError), open(os.path.join(repository, "refs", revision)) as file:
        revision = file.read(100).strip()
    return _read_if_whole(os.path.join(repository, "snapshots", revision))


def _read_if_whole(folder: str) -> Model | None:
    try:
        return read_model(folder)
    except (OSError, ValueError, TypeError, LookupError, AttributeError, RecursionError):
        return None  # Such as half a download. A note says that its size is unknown.


def read_model(folder: str) -> Model | None:
    index = _json(os.path.join(folder, "model.safetensors.index.json"))
    # Some folders hold the weights twice, in two layouts, and the index names the one that is loaded.
    shards = [os.path.join(folder, name) for name in set(index.get("weight_map", {}).values())]
    shards = shards or [e.path for e in os.scandir(folder) if re.fullmatch(r"[^.].*\.safetensors", e.name)]
    sizes = {"other": 0, "attention": 0, "experts": 0}
    if all(map(os.path.isfile, shards)):
        for name, size in (item for shard in shards for item in _tensors(shard).items()):
            sizes["experts" if ".experts." in name else "attention" if re.search(_ATTENTION, name) else "other"] += size
    if not any(sizes.values()):
        sizes["other"] = int(index.get("metadata", {}).get("total_size", 0))
    if sum(sizes.values()) <= 0:
        return None
    config = _json(os.path.join(folder, "config.json"))
    config |= config.get("text_config") or {}
    quantized = "quantization_config" in config or os.path.exists(os.path.join(folder, "hf_quant_config.json"))
    return Model(sizes["other"], sizes["attention"], sizes["experts"], config, quantized)


def _tensors(shard: str) -> dict[str, int]:
    with open(shard, "rb") as file:
        header = msgspec.json.decode(file.read(min(int.from_bytes(file.read(8), "little"), _MAX_JSON)))
    header.pop("__metadata__", None)
    return {name: int(entry["data_offsets"][1] - entry["data_offsets"][0]) for name, entry in header.items()}


def _json(path: str) -> dict[str, Any]:
    if not os.path.isfile(path):
        return {}
    with open(path, "rb") as file:
        return dict(json.loads(file.read(_MAX_JSON)))
