"""The lines that show the course of a program: that it works, that it was told to stop, or that it has ended."""

#: A new run begins. A worker that is started again appends to its log.
STARTING = (r"server_args=", r"Load weight begin", r"Initializing a V\d LLM engine", r"Starting nats-server")

#: A worker is up, and waits for requests.
READY = (r"The server is fired up", r"Application startup complete", r"Model registration succeeded")
#: It has answered a request. One batch of prefill is less than that, since the request may have died in the next step.
PREFILLING = r"Prefill batch[.,]"
SERVED = (
    r"Decode batch[.,]",
    r"Avg generation throughput: (?!0\.0 )",
    r'"POST /\S+ HTTP/[\d.]+" 200',
    r"request completed.*status=\W?success",
)

#: The program has got further, so it has survived whatever it logged before.
WORKING = (
    *READY,
    PREFILLING,
    # Of servers on uvicorn only a POST counts. A health check is answered even by one whose engine has died.
    *SERVED,
    # SGLang
    r"Load weight end",
    r"KV Cache is allocated",
    r"Capture [\w ]+graph end",
    # vLLM and TensorRT-LLM
    r"Model loading took",
    r"Graph capturing finished",
    r"Avg prompt throughput",
    r"Model init total",
    r"num_scheduled_requests",
    # Dynamo, NATS, etcd and the Mooncake master
    r"Chat completions is ready",
    r"added model model_name",
    r"Server is ready",
    r"ready to serve client requests",
    r"Master service started",
)

#: It was told to stop. What it logs from then on is mostly about peers that have gone.
STOPPING = (
    r"SIGTERM received",
    r"Received (?:signal )?(?:SIGTERM|SIGINT|shutdown signal|Ctrl.C)",
    r"Received signal (?:15|2)\b",
    r"KeyboardInterrupt\b",
    r"Trapped \W?(?:terminated|interrupt)\W? signal",
    r" CANCELLED AT \S+ (?!DUE TO TASK FAILURE)",
    r"srun: (?:forcing job termination|Job step aborted)",
    r"tasks? \S+ (?:Terminated|Interrupt|Exited with exit code 1(?:30|43))",
    r"terminated with signal (?:15|2)\b",
    r"crashed with exit code -(?:15|2)\b",
)

#: It has died. These say so, and not why.
ENDED = (
    r"tasks? \S+ (?:Exited with exit code|Killed|Aborted|Segmentation|Bus error|Illegal instr|Floating point)",
    r"DUE TO TASK FAILURE",
    r"Segmentation fault",
    r"\(core dumped\)",
    r": line \d+: +\d+ Killed",
    r"MPI_ABORT was invoked",
    r"noticed that process rank .*exited on signal",
    r"ChildFailedError",
    r"Fatal Python error: Aborted",
    r"EOFError$",
    # SGLang
    r"Received sigquit from a child",
    r"SIGQUIT received",
    r"crashed with exit code",
    r"Child process unexpectedly failed",
    r"DataParallelController \d+ terminated with",
    r"scheduler (?:is dead|died during)",
    r"Initialization failed\. Please see the error",
    # vLLM
    r"initialization failed.*(?:See root cause|See stack trace)",
    r"EngineDeadError",
    r"died unexpectedly",
)

#: SGLang ends with SIGKILL to itself once one of its processes has failed.
ENDING_ITSELF = (r"Received sigquit from a child", r"SIGQUIT received")

#: These lines hold settings or a request, and so any text at all.
QUOTING = (r"server_args=", r"non-default args: ", r": obj=\w+Input\(", r"Received request \S+ prompt")

#: These say nothing of the program's health, though they are logged as errors.
HARMLESS = (
    # Optional modules, and kernels that are only being tried.
    r"Ignore import error",
    r"Skipping tactic",
    r"\[Autotuner\]",
    # Mooncake logs the first on every start. Its store logs the others for an ordinary miss or race.
    r"Local segment descriptor not found",
    r"OBJECT_(?:NOT_FOUND|ALREADY_EXISTS)",
    # A client has hung up.
    r"Aborted by AbortReq",
    r"CancelledError",
    r"ClientDisconnect",
    r"Request is disconnected from the client",
    r"Failed to publish (?:response|complete final) for stream",
    # TensorFlow, when a library imports it beside torch.
    r"Unable to register cu\w+ factory",
    # Slurm and pyxis go on after these.
    r"going to /tmp instead",
    r"pyxis: (?:ignoring --|epilog: |failed to remove container)",
    # pyxis says these of any run of enroot, even one that removes a container. A failed start has other lines too.
    r"pyxis: (?:child \d+ (?:failed|terminated)|printing \w+ log file|received SIGTERM)",
    r"pip's dependency resolver does not",
)

#: The program goes on after these, so they are warnings, whatever their level.
RETRYING = (r"retrying", r"will retry", r"retry \d+/")
RECOVERING = (
    *RETRYING,
    r"fall(?:ing|s)? ?back",
    r"continuing without",
    r"skipping",
    r"ignoring",
    r"will (?:be disabled|not be available)",
)

#: Dynamo says this whether it was told to stop or has failed, and then logs errors about its own closed channels.
CLOSING = (r"Runtime shutdown initiated",)
