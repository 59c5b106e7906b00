"""The servers of a job and their ports: the Mooncake master, etcd and NATS."""

from __future__ import annotations

from launcher.runtime.diagnose.signature import Signature

_MASTER = (
    "mooncake_master_down",
    "nothing answers at the Mooncake master's address",
    "declare a mooncake-master service, remove MOONCAKE_MASTER from the recipe, and read logs/mooncake_master.out",
)

SIGNATURES = (
    Signature(
        "port_in_use",
        "a port that the process needs is already in use",
        "remove fixed ports from the recipe so that pdctl chooses them, "
        "and look for a process that an earlier job left on the node",
        (
            r"is used by a process already",
            r" at \d+ is not available in \d+ seconds",
            r"Address (?:already )?in use",
            r"port \d+ (?:is )?already in use",
            r"EADDRINUSE",
            r"Could not bind port \d+",
            r"No valid port found for local",
        ),
    ),
    Signature(
        *_MASTER,
        patterns=(
            r"RPC call failed: not connected",
            r"RPC call failed: .*(?:refused|timed? ?out)",
            r"master_client\.cpp:\d+\] Client not available",
            r"Failed to connect to master",
            r"Failed to ping master",
            r"No master is available in HA backend",
            r"/metadata\S* .*(?:Couldn't connect|Connection refused|Could not connect)",
        ),
        lasting=(r"Failed to ping master for \d+ times", r"Reconnect failed to "),
        cleared_by=(r"Reconnected to master",),
        may_be_effect=True,
    ),
    # The store's client tries again whatever went wrong, and the master is only the likeliest reason.
    Signature(*_MASTER, patterns=(r"Failed to create client after \d+ retries",), general=True, may_be_effect=True),
    Signature(
        "nats_payload_limit",
        "a request is larger than NATS allows a message to be",
        "raise options.max_payload_mb of the nats service, or set dynamo.request_plane: tcp",
        lasting=(
            r"max(?:imum)?[ _]payload[ _](?:size )?(?:exceeded|violation)",
            r"payload exceeds server max_payload",
            r"Payload size limit of \d+ exceeded",
            r"nats.*payload (?:is )?too large",
        ),
    ),
    Signature(
        "discovery_unavailable",
        "Dynamo cannot reach etcd or NATS",
        "remove ETCD_ENDPOINTS and NATS_SERVER from the recipe, read logs/infra.out, "
        "and add a nats service if Dynamo needs it",
        (
            r"Unable to create (?:a )?(?:primary )?lease",
            r"Check etcd server status",
            r"(?:Unable|Failed) to (?:re)?connect to etcd",
            r"Failed to connect to NATS",
            r"Could not connect to (?:etcd|NATS)",
            r"Cannot create NATS service without",
            r"Unable to (?:refresh|keep.?alive|maintain) lease",
            r"lease.*(?:expired or revoked|keep.?alive (?:failed|error))",
            r"etcdserver: (?:mvcc: database space exceeded|no leader)",
        ),
        cleared_by=(r"connection established after retry",),
        advice=(
            (
                r"expired or revoked",
                "etcd or this process did not answer for a lease's 10 s: read logs/infra.out, "
                "and give etcd a node that is not busy loading weights",
            ),
        ),
        may_be_effect=True,
    ),
)
