"""Lists of RDMA devices. Each reader has a spelling of its own, and most of them fail quietly on another's."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from launcher.compiler.build import Build
from launcher.compiler.engine_setup import Setting, Setup, as_mapping
from launcher.compiler.memory import variable
from launcher.diagnostics import Diagnostic

_FLAG = "disaggregation-ib-device"


def transfer_devices(s: Setup) -> Iterator[Diagnostic]:
    setting = s.find(_FLAG)
    if setting is None or isinstance(setting.value, list) or str(setting.value).endswith(".json"):
        return
    # A worker sees its own GPUs, numbered from 0.
    yield from _keyed(s.b, setting, s.local_ranks, "GPU") if as_mapping(setting.value) else _names(s.b, setting)


def store_devices(s: Setup) -> Iterator[Diagnostic]:
    setting = variable(s, "MOONCAKE_DEVICE")
    if setting is None:
        return
    if s.engine == "sglang" and (keyed := as_mapping(setting.value)):
        width = max(s.tp // s.attention_dp, 1)
        yield from _keyed(s.b, setting, width, "attention TP rank")
        if len(keyed) > width and s.attention_dp > 1:
            message = f"MOONCAKE_DEVICE is keyed by attention TP rank, and with DP attention {s.role} has only {width}"
            yield s.source.warning("bad-device-list", setting.path, message, "give one list of all the devices")
    else:
        yield from _names(s.b, setting)


def service_devices(b: Build, roles: Mapping[str, Setup]) -> Iterator[Diagnostic]:
    for index, service in enumerate(b.recipe.services):
        if service.enabled and (value := service.env.get("MOONCAKE_DEVICE")):
            yield from _names(b, Setting("MOONCAKE_DEVICE", value, ("services", index, "env", "MOONCAKE_DEVICE")))


def ucx_devices(s: Setup) -> Iterator[Diagnostic]:
    setting = variable(s, "UCX_NET_DEVICES")
    names = setting.value.split(",") if setting else []
    if setting and any(re.fullmatch(r"mlx5_\w+", name) for name in names):
        message = "UCX_NET_DEVICES names an RDMA device without its port, and UCX then finds no such device"
        fix = "write " + ",".join(f"{name}:1" if re.fullmatch(r"mlx5_\w+", name) else name for name in names)
        yield s.source.warning("bad-device-list", setting.path, message, fix)


def _keyed(b: Build, setting: Setting, count: int, by: str) -> Iterator[Diagnostic]:
    keyed = as_mapping(setting.value)
    if absent := [str(rank) for rank in range(count) if str(rank) not in keyed]:
        message = f"{setting.key} is keyed by {by}, and has no entry for {', '.join(absent[:8])}"
        yield b.source.error("bad-device-list", setting.path, message, "add them, or give one list of all the devices")
    for value in keyed.values():
        yield from _names(b, setting._replace(value=value))


def _names(b: Build, setting: Setting) -> Iterator[Diagnostic]:
    text = str(setting.value).strip()
    if text in ("", "auto-discovery", "@fabric.rdma-devices") or (
        text.startswith("{") and setting.key != "MOONCAKE_DEVICE"
    ):
        return
    if text.endswith(".json") or not re.fullmatch(r"[\w.-]+( *, *[\w.-]+)*,?", text):
        names = ",".join(re.findall(r"[A-Za-z][\w.-]*", text))
        plain = "@fabric.rdma-devices" if text.startswith(("@", "/", "{")) or text.endswith(".json") else names
        message = f"{setting.key} is {text[:80]!r}, and takes only device names with commas between, and no :port"
        yield b.source.error("bad-device-list", setting.path, message, f'write "{plain}"')
