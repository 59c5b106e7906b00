"""TensorRT-LLM's metrics and log lines: how it shows that it is loading, working or broken."""

from __future__ import annotations

from launcher.plan import Signals

FATAL_LINES = ("Executor worker returned error", "MPI_ABORT was invoked", "Failed to initialize executor")
PHASES = ((r"Model init total", "weights loaded"),)
SIGNALS = Signals(request_gauges=(r"num_requests_(running|waiting)$",))
