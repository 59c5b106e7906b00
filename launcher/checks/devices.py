"""Lists of RDMA devices. Each program wants its own format, and most fail silently when given another format."""

from __future__ import annotations

import re
from collections.abc import Iterator

from launcher.compiler.build import Build
from launcher.diagnostics import Diagnostic
from launcher.engines.base import RoleConfig
from launcher.recipe.flags import Written, as_mapping


def transfer_devices(role: RoleConfig) -> Iterator[Diagnostic]:
    setting = role.find(role.rdma_devices_flag)
    if setting is None or isinstance(setting.value, list) or str(setting.value).endswith(".json"):
        return
    # A worker sees its own GPUs, numbered from 0.
    yield from (
        device_map(role.build, setting, role.local_ranks, "GPU")
        if as_mapping(setting.value)
        else _names(role.build, setting)
    )


def store_devices(role: RoleConfig) -> Iterator[Diagnostic]:
    setting = role.env.get("MOONCAKE_DEVICE")
    if setting and not role.maps_store_devices:
        yield from _names(role.build, setting)


def service_devices(build: Build) -> Iterator[Diagnostic]:
    for index, service in enumerate(build.recipe.services):
        if service.enabled and (value := service.env.get("MOONCAKE_DEVICE")):
            yield from _names(build, Written("MOONCAKE_DEVICE", value, ("services", index, "env", "MOONCAKE_DEVICE")))


def ucx_devices(role: RoleConfig) -> Iterator[Diagnostic]:
    setting = role.env.get("UCX_NET_DEVICES")
    names = setting.value.split(",") if setting else []
    if setting and any(re.fullmatch(r"mlx5_\w+", name) for name in names):
        message = f"UCX_NET_DEVICES is {setting.value!r}, but UCX does not find an RDMA device without its :port"
        fix = "write " + ",".join(f"{name}:1" if re.fullmatch(r"mlx5_\w+", name) else name for name in names)
        yield role.source.warning("bad-device-list", setting.path, message, fix)


def device_map(build: Build, setting: Written, count: int, by: str) -> Iterator[Diagnostic]:
    keyed = as_mapping(setting.value)
    if absent := [str(rank) for rank in range(count) if str(rank) not in keyed]:
        message = f"{setting.key} is keyed by {by}, but has no entry for {', '.join(absent[:8])}"
        fix = "add the missing entries, or write one list of all the devices, as in mlx5_0,mlx5_1"
        yield build.source.error("bad-device-list", setting.path, message, fix)
    for value in keyed.values():
        yield from _names(build, setting._replace(value=value))


def _names(build: Build, setting: Written) -> Iterator[Diagnostic]:
    text = str(setting.value).strip()
    if text in ("", "auto-discovery", "@fabric.rdma-devices") or (
        text.startswith("{") and setting.key != "MOONCAKE_DEVICE"
    ):
        return
    if text.endswith(".json") or not re.fullmatch(r"[\w.-]+( *, *[\w.-]+)*,?", text):
        names = ",".join(re.findall(r"[A-Za-z][\w.-]*", text))
        plain = "@fabric.rdma-devices" if text.startswith(("@", "/", "{")) or text.endswith(".json") else names
        message = f"{setting.key} is {text[:80]!r}, but must be device names separated by commas, with no :port"
        yield build.source.error("bad-device-list", setting.path, message, f'write "{plain}"')
