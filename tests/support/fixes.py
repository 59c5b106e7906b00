"""Does to a recipe what a diagnostic's fix says, as its reader would."""

import copy
import re

import yaml

from launcher.engines.base import find_engine
from tests.support.assertions import EXAMPLES
from tests.support.recipes import text_of, topologies

IMAGES = {"sglang": "lmsysorg/sglang:v{}", "vllm": "vllm/vllm-openai:v{}"}
_DP_ATTENTION = ("enable-dp-attention", "data-parallel-size", "attn-dp-size")


class NotMechanical(Exception):
    """A step leaves a choice to its reader."""


def role_in(recipe, diagnostic):
    """Return the role that a diagnostic points into, or else the first."""
    above = "\n".join(text_of(recipe).split("\n")[: diagnostic.line])
    return [next(iter(recipe["roles"])), *re.findall(r"(?m)^  (prefill|decode|agg):", above)][-1]


def alternatives(fix):
    """Return each way that a fix offers, as a list of steps."""
    ways = []
    for way in re.sub(r", since .*", "", fix).split(", or "):
        if found := re.fullmatch(r"change or remove (.*)", way):
            ways += [[f"remove {key}"] for key in found[1].split(" or ")]
        elif found := re.fullmatch(r"(set \S+ to )((?:[\w.]+ or )+(?!less|more)[\w.]+)", way):
            ways += [[found[1] + value] for value in found[2].split(" or ")]
        else:
            ways.append(way.split(" and "))
    return ways


def followed(recipe, role, steps):
    """Return the recipe after the steps, each of which must change it. They are about `role`."""
    for step in steps:
        before, recipe = recipe, copy.deepcopy(recipe)
        _follow(recipe, role, step)
        assert recipe != before, f"the recipe already does this: {step}"
    return recipe


def _follow(recipe, name, step):
    roles, engine = recipe["roles"], find_engine(topologies(recipe)[0].loaded.recipe.engine.type)
    role = roles[name]

    def home(key):
        """Return the mapping that has or would have a key, and the key as it is spelt there."""
        if key.isupper():
            shared = recipe.get("environment", {})
            return shared if key in shared else role.setdefault("env", {}), key
        first, *rest = key.split(".")
        block = recipe if first in ("dynamo", "roles", "resources") else role["args"]
        first = next((own for own in block if engine.config.usual_name(own) == engine.config.usual_name(first)), first)
        *outer, last = first, *rest
        for part in outer:
            block = block.setdefault(part, {})
        return block, last

    def put(key, value):
        block, last = home(key)
        block[last] = str(value) if key.isupper() else value

    def get(key):
        block, last = home(key)
        return block.get(last)

    def remove(*keys):
        for block, last in map(home, keys):
            block.pop(last, None)

    def speculation(own):
        return {key: value for key, value in own["args"].items() if key.startswith("speculative-")}

    if step == "remove DP attention":
        remove(*_DP_ATTENTION)
    elif step == "remove a KV connector":
        role["args"]["connector"] = "none"
    elif step == "remove the speculative flags":
        for own in roles.values():
            own["args"] = {key: value for key, value in own["args"].items() if key not in speculation(own)}
    elif step == "give prefill the speculative flags of decode":
        roles["prefill"]["args"] |= speculation(roles["decode"])
    elif found := re.fullmatch(r"remove (\S+) from both roles", step):
        for other in roles:
            _follow(recipe, other, f"remove {found[1]}")
    elif found := re.fullmatch(r"remove (?!it$)([\w.-]+)", step):
        remove(found[1])
    elif found := re.fullmatch(r"use an image of \S+ ([\d.]+)", step):
        recipe["model"]["container"] = IMAGES[engine.name].format(found[1])
    elif found := re.fullmatch(r"use an image with CUDA 13 \((cu\d+)\)", step):
        recipe["model"]["container"] = re.sub(r"(-cu\d+)?$", f"-{found[1]}", recipe["model"]["container"], count=1)
    elif found := re.fullmatch(r"use ([\w-]+)(?:=(\w+))? in place of (\S+)", step):
        put(found[1], found[2] or get(found[3]))
        remove(found[3])
    elif found := re.fullmatch(r"(?:set|raise) (\S+) to (\S+)(?: or less| or more)?", step):
        put(found[1], (re.fullmatch(r"[a-z]+(-[a-z]+)+", found[2]) and get(found[2])) or yaml.safe_load(found[2]))
    elif found := re.fullmatch(r"set (\S+) above (\d+)", step):
        put(found[1], int(found[2]) + 1)
    elif found := re.fullmatch(r"set (\S+)", step):
        put(found[1], EXAMPLES.get(found[1], True))
    else:
        raise NotMechanical(step)
