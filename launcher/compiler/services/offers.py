"""What services return: their processes, and what they offer to the steps that come after them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec import Struct

from launcher.plan import File, Pinned, Process, Ref, Text


class Store(Struct, frozen=True):
    """A Mooncake master. Of an external one, only the address is known."""

    master: Text
    metadata_server: Text | None = None
    metrics_url: Text | None = None
    #: The `{placeholders}` by which other services can name its ports.
    placeholders: Mapping[str, Text] = {}

    @property
    def env(self) -> dict[str, Text]:
        """The variables by which its clients find it."""
        metadata = {"MOONCAKE_TE_META_DATA_SERVER": self.metadata_server} if self.metadata_server else {}
        return {"MOONCAKE_MASTER": self.master, **metadata}


@dataclass(frozen=True)
class Services:
    """One service, or several added together."""

    processes: tuple[Process, ...] = ()
    files: tuple[File, ...] = ()
    pinned: tuple[Pinned, ...] = ()
    #: The variables by which Dynamo's processes find one another.
    discovery_env: Mapping[str, Text] = field(default_factory=dict)
    store: Store | None = None

    def __add__(self, other: Services) -> Services:
        return Services(
            self.processes + other.processes,
            self.files + other.files,
            self.pinned + other.pinned,
            {**self.discovery_env, **other.discovery_env},
            other.store or self.store,
        )

    def of(self, *roles: str) -> list[Process]:
        return [process for process in self.processes if process.role in roles]

    @property
    def store_metrics_url(self) -> Text | None:
        return self.store.metrics_url if self.store else None

    @property
    def store_capacity(self) -> int:
        """The bytes that the store services lend."""
        return sum(pinned.bytes for pinned in self.pinned if pinned.use == "store segment")

    @property
    def store_protocol(self) -> Text:
        lenders = self.of("mooncake-store")
        return lenders[0].env.get("MOONCAKE_PROTOCOL", "tcp") if lenders else "tcp"

    def store_devices(self, node: int, optional: bool = False) -> Text:
        """Return the RDMA devices by which a process on `node` reaches the store services."""
        if self.store_protocol != "rdma":
            return ""
        written = self.of("mooncake-store")[0].env.get("MOONCAKE_DEVICE")
        return written if written and isinstance(written, str) else Ref("rdma_devices", node, optional=optional)
