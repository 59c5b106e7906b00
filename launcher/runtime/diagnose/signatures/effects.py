"""What other failures bring about, and the failure that has no signature."""

from launcher.runtime.diagnose.signature import Signature

#: A request has been lost between prefill and decode.
TRANSFER_FAILED = (
    r"transfer failed for request",
    r"(?:bootstrap|handshake) failed for request",
    r"KVTransferError",
    r"Transfer thread failed because",
    r"timed out after \S+ in KVPoll",
    r"Lost connection with prefill instance",
    r"NIXL transfer encountered ERR",
    r"NIXL_ERR_REMOTE_DISCONNECT",
    r"Requested address \S+ to \S+ not found",
    r"Memory region not registered by any active device",
)
NCCL_FAILED = (r"NCCL error", r"nccl(?:System|UnhandledCuda|Internal|Remote)Error")

_KILLED = (
    "it logged no error, so it was killed from outside, most often by the kernel when host memory runs out: "
    "look for `Out of memory` in the node's dmesg, and at MaxRSS in sacct"
)
UNKNOWN = Signature(
    "unknown",
    "the process failed in a way that pdctl does not recognise",
    "read the log around these lines",
    advice=(
        (r"exit ?code[:= ]+-9\b", _KILLED),
        (r": line \d+: +\d+ Killed", _KILLED),
        (r"terminated with -9\b", _KILLED),
        (r"tasks? \S+ Killed", _KILLED),
    ),
    consequence=True,
)

SIGNATURES = (
    Signature(
        "kv_transfer_failed",
        "the KV cache did not get from prefill to decode",
        "read the other role's log from the same moment, and run pdctl doctor on these nodes",
        patterns=(r"NIXL_ERR_", r"Worker: Process failed for slice", r"ibv_modify_qp failed"),
        lasting=TRANSFER_FAILED,
        advice=(
            (
                r"in KVPoll\.Bootstrapping",
                "decode never asked for the cache: read its log; if it was only full, lower the concurrency "
                "or raise SGLANG_DISAGGREGATION_BOOTSTRAP_TIMEOUT on prefill",
            ),
            (
                r"in KVPoll\.WaitingForInput",
                "prefill never sent the cache: read its log; if it was only behind, add prefill workers "
                "or raise SGLANG_DISAGGREGATION_WAITING_TIMEOUT on decode",
            ),
        ),
        depends_on_part=True,
        consequence=True,
    ),
    Signature(
        "stalled",
        "the engine stopped making progress",
        "look for a rank that died or hung earlier (on a first run, the engine may only be compiling kernels)",
        (
            r" watchdog timeout \(",
            r"Watchdog caught collective operation timeout",
            r"RPC call to \w+ timed out",
            r"Hang detected (?:on|after)",
            r"Timed out waiting \d+ms for (?:send|recv) operation",
        ),
        consequence=True,
    ),
    Signature(
        "peer_lost",
        "another process of the same worker exited, or never connected",
        "read the logs of the worker's other nodes",
        (
            r"(?:Error|what\(\)): .*Connection (?:closed|reset) by (?:remote )?peer",
            r"NCCL WARN .*Connection closed by remote peer",
            r"remote process exited or there was a network error",
            r"Timed out after \d+ seconds waiting for clients",
            r"Failed to receive worker ports from node 0",
            r"client socket has timed out after",
            r"DistNetworkError",
        ),
        consequence=True,
    ),
    Signature(
        "invalid_benchmark",
        "the benchmark got no tokens back",
        "read the workers' logs from the time when the benchmark started",
        lasting=(r"Total generated tokens: +0\b", r"Successful requests: +0\b"),
        consequence=True,
    ),
    UNKNOWN,
)
