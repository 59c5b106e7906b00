"""What NixlConnector compares when decode first meets prefill. If they differ, every request fails."""

from __future__ import annotations

from collections.abc import Iterator

from launcher.checks.flags.catalogue import release_of
from launcher.checks.transfer import Agreement, settings_agree
from launcher.diagnostics import Diagnostic
from launcher.engines.vllm.config import TRANSFER_CONFIG, VllmConfig

_OFF, _ON = "disable-hybrid-kv-cache-manager", "no-disable-hybrid-kv-cache-manager"
#: From this release on, the manager is on unless a connector lacks support for it. Before, any connector turned it off.
_ON_BY_DEFAULT = "0.23.0"
#: The last two are Dynamo's KVBM.
_WITHOUT_MANAGER = {"LMCacheConnectorV1", "FlexKVConnectorV1", "HF3FSKVConnector", "DynamoConnector", "PdConnector"}
_WITH_MANAGER = {"NixlConnector", "OffloadingConnector", "SimpleCPUOffloadConnector", "MooncakeStoreConnector"}
_METHOD = "speculative-config.method"


def handshake(prefill: VllmConfig, decode: VllmConfig) -> Iterator[Diagnostic]:
    for role in (prefill, decode):
        if "NixlConnector" not in role.connector_names or "enforce_handshake_compat" in str(role.connector):
            return
    yield from settings_agree(
        prefill,
        decode,
        Agreement("attention-backend", "attention backend", "warning"),
        Agreement("attention-config.backend", "attention backend", "warning"),
        Agreement("dtype", "dtype", "warning"),
    )
    if not (prefill.has_settings_file or decode.has_settings_file):
        for role, other in ((prefill, decode), (decode, prefill)):
            yield from _hybrid_manager(role, other)
            yield from _drafter(role, other)


def _hybrid_manager(role: VllmConfig, other: VllmConfig) -> Iterator[Diagnostic]:
    """Report it if `role` has the hybrid KV cache manager off, and `other` has it on."""
    lacking = sorted(role.connector_names & _WITHOUT_MANAGER)
    is_default = not other.on(_OFF) and other.connector_names <= _WITH_MANAGER and _is_on_by_default(other)
    if (role.on(_OFF) or lacking) and (other.on(_ON) or is_default):
        reason, flag = (role.key(_OFF), _OFF) if role.on(_OFF) else (lacking[0], TRANSFER_CONFIG)
        message = (
            f"{reason} turns the hybrid KV cache manager off in {role.name}, while {other.name} has it on, "
            "and NixlConnector refuses such a peer"
        )
        yield role.source.warning("prefill-decode-mismatch", role.path(flag), message, f"set {_OFF}: true in both")


def _is_on_by_default(role: VllmConfig) -> bool:
    """False unless every release that the image may be has it so."""
    assert role.engine.flag_source
    release = release_of(role, role.engine.flag_source, None)
    return not release.bits % release.catalogue.bit_of(_ON_BY_DEFAULT)


def _drafter(role: VllmConfig, other: VllmConfig) -> Iterator[Diagnostic]:
    """A drafter that reads the model's hidden states has layers of its own in the KV cache."""
    method = str(role.get(_METHOD))
    if method.endswith(("eagle", "eagle3", "mtp", "dflash")) and not other.speculates:
        message = (
            f"{role.name} speculates with {method} and {other.name} does not, "
            "so their KV caches have different layers, which NixlConnector cannot move"
        )
        fix = f"give {other.name} a speculative-config with the same method and model"
        yield role.source.warning("prefill-decode-mismatch", role.path("speculative-config"), message, fix)
