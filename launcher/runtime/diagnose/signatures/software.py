"""What the recipe and the image bring: programs, their arguments, the model, and the engine's own bugs."""

from launcher.runtime.diagnose.signature import Signature

_ARGUMENTS = "engine_arguments", "the program refused its arguments"
_MODEL = "model_unavailable", "the model's files cannot be read"
_SAME_TP = "give prefill and decode the same attention TP size (tp-size, divided by dp-size with DP attention)"
_ADJUSTED = "and look in each log for a backend that has chosen its own, as attention-backend may"
_FRONTEND_MODEL = (
    "the frontend reads the model's tokenizer and configuration too: let it see model.path, "
    "or set HF_HOME in frontend.env to a cache that has the model"
)

SIGNATURES = (
    Signature(
        "prefill_decode_mismatch",
        "prefill and decode disagree on the layout of the KV cache",
        "give both roles the same page-size and kv-cache-dtype; or give both roles the same speculative-algorithm; "
        "or check that they run the same model and image, with a TP size that the engine can convert between",
        # The worker runs on, and fails each request.
        lasting=(
            r"Page size mismatch",
            r"KV cache dtype mismatch",
            r"PD (?:KV )?layout mismatch",
            r"compatibility hash mismatch",
            r"differs? between (?:mapped )?prefill and decode",
            r"Prefill/Decode .*mismatch",
            r"Error: .*(?:mismatch|differs).*\b(?:prefill|src)\b.*\b(?:decode|dst)\b",
            r"(?:count|length) mismatch between Prefill and Decode",
            r"KV (?:cell )?geometry differs",
            r"decode registered fewer KV regions",
            r"Decode peer is missing a transfer entry",
            r"does not support .*different .*TP sizes",
            r"PD Disaggregation.* does NOT support .*hybrid models",
            r"does not support TP-mismatched",
            r"heterogeneous.TP.* not (?:supported|implemented)",
            r"not support.* heterogeneous.TP",
            r"requires (?:the same|matching prefill/decode attention) TP size",
            r"TP size must divide the other",
            r"slice size \(\d+\) exceeds target token slot size",
            r"Decode [cp]p size \(\d+\) should be equal",
            r"PD peers must connect matching DCP ranks",
            r"Unsupported PD DCP topology",
            r"(?:Remote|Local) .*block.(?:size|len).* (?:must|not supported|mismatch)",
            # vLLM's NixlConnector.
            r"Error: .*must match between (?:P and D|prefill and decode)",
            r"Error: .*(?:differ between P and D|(?:matching|identical) P/D|on both (?:sides|peers))",
            r"Error: Engine \S+ (?:does not hold the|holds) KV layer",
            r"Error: Heterogeneous (?:TP|block sizes)",
            r"remote P KV block_len \d+ must equal",
            r"tensor parallel size \d+ is not divisible by (?:local|remote)",
            r"Failed to decode Nixl(?:HandshakePayload|AgentMetadata)",
        ),
        advice=(
            (r"[ _]TP[ _]size", _SAME_TP),
            (r"heterogeneous.TP", _SAME_TP),
            (r"tensor parallel size \d+ is not divisible", _SAME_TP),
            (r"exceeds target token slot size", _SAME_TP),
            (r"Decode pp size", "give decode the same pp-size as prefill, or 1"),
            (r"Page size mismatch", f"give both roles the same page-size; {_ADJUSTED}"),
            (r"dtype mismatch", f"give both roles the same kv-cache-dtype; {_ADJUSTED}"),
        ),
        depends_on_part=True,
    ),
    Signature(
        "slot_leak",
        "the engine leaks request slots",
        "if the image is older than SGLang 0.5.10, use a newer one or copy its fix of merge_batch into your fork; "
        "or set disable-overlap-schedule: true",
        (r"req_to_token_pool memory leak detected",),
    ),
    Signature(
        "slot_leak",
        "the engine's count of its cache's slots does not add up",
        # Each of these keeps slots beyond a request's own steps.
        "this is a bug in SGLang, so try another release; or run without disaggregation-decode-enable-offload-kvcache; "
        "or run without disaggregation-decode-enable-radix-cache; or run without enable-hierarchical-cache; "
        "or run without speculative-algorithm; "
        "SGLANG_ENABLE_STRICT_MEM_CHECK_DURING_IDLE=0 makes it a warning",
        (r"memory leak detected!",),
    ),
    Signature(
        *_MODEL,
        "check that the node can read model.path; for an hf: model, export HF_TOKEN and run pdctl fetch -f RECIPE",
        (
            r"(?:GatedRepo|RepositoryNotFound|RevisionNotFound|EntryNotFound|HFValidation|HfHubHTTP)Error: ",
            r"OfflineModeIsEnabled",
            r"Repo id must (?:be in the form|use alphanumeric)",
            r"is not a local folder and is not a valid model identifier",
            r"couldn't connect to '\S+' to load",
            r"Invalid repository ID or local directory",
            r"Cannot find any model weights",
            r"does not appear to have a file named",
            r"Can't load (?:the configuration of|tokenizer for)",
            r"SafetensorError: ",
            r"Error: Unrecognized model in",
            r"No such file.*(?:\.safetensors|/(?:config|tokenizer)\.json)",
        ),
    ),
    Signature(
        *_MODEL,
        _FRONTEND_MODEL,
        patterns=(
            r"Failed to (?:download|fetch) (?:Hugging Face |model|file|tokenizer)",
            r"Failed to load tokenizer: ",
            r"ModelExpress download failed",
            r"for url \(\S+/(?:resolve|api/models)/",
        ),
        # The frontend stays up, and lists no model.
        lasting=(r"Error adding model from discovery",),
        cleared_by=(r"added model model_name", r"download completed successfully"),
        general=True,
    ),
    Signature(
        "program_missing",
        "a program or library is not installed where the step runs",
        "use an image that has the program, "
        "or install it in setup_script (a rehearsal needs pdctl's local extra installed on the nodes)",
        (
            r"exec: \S+: not found",
            r"execve\(\): .*(?:No such file|Exec format error)",
            r"python[\d.]*: (?:No module named|Error while finding module|can't open file)",
            r"cannot execute binary file",
            r"error while loading shared libraries",
            r"pdctl needs Python",
            r"ModuleNotFoundError: ",
            r"ImportError: ",
            r"PackageNotFoundError: ",
            r"Error: .*(?:cannot open shared object file|undefined symbol)",
            r"Error: .*(?:Please install |is not installed|Please upgrade Mooncake|NIXL is not available)",
            r"Could not find nvcc",
            r"Unsupported transport \S+ please rebuild Mooncake",
            r"Protocol '\w+' requires -DUSE_",
            r"NIXL backend '\w+' not found",
            r"createBackend: unsupported backend",
        ),
        # A shell goes on after a command that it cannot find, unless that is its last.
        hints=(r": command not found",),
        symptoms=(r"exit code 127\b",),
        advice=(
            (
                r"undefined symbol",
                "the image's packages were built for different versions of torch or CUDA: rebuild it",
            ),
            (r"cannot import name", "two packages in the image do not fit each other: install versions that do"),
            (r"Exec format error", "use an image that is built for the nodes' CPU"),
            (
                r"No module named '\w+'",
                "install the module in the image or in setup_script; if the image has it under its own user's home, "
                "add that site-packages to PYTHONPATH, since enroot runs as you",
            ),
        ),
        depends_on_part=True,
    ),
    Signature(
        "program_missing",
        "the job's first node has no Python that can run pdctl's supervisor",
        "set python in the cluster file to a Python of 3.9 or newer that is built for the compute nodes",
        (r"pdctl: \S+ has no Python 3.9 or newer that runs",),
    ),
    Signature(
        "image_mismatch",
        "the image's engine does not know this model",
        "use a newer image, or the one that the model's card names",
        (
            r"Model architectures .* are not supported for now",
            r"has no SGlang implementation",
            r"Transformers does not recognize this architecture",
        ),
    ),
    Signature(
        *_ARGUMENTS,
        "remove or rename the flag, "
        "or use the image that the recipe was written for (pdctl check finds most such flags)",
        (
            r"unrecognized arguments: ",
            r"error: argument -",
            r"error: ambiguous option",
            r"error: the following arguments are required",
            r"error: unexpected argument '-",
            r"unknown command line flag",
            r"flag provided but not defined",
            r"No such option:? '?--",
            r"Extra inputs are not permitted",
            r"LLM got invalid argument",
            r"Error: .*--[\w-]+.*(?:was removed|has been removed|no longer supported)",
        ),
        only_before_ready=True,
    ),
    Signature(
        *_ARGUMENTS,
        "look in the evidence for settings that the engine does not allow together",
        (
            r"(?:Value|Assertion|NotImplemented)Error: .*(?<![\w-])--[a-z]+-?[a-z]",
            r"Error: .*(?:are mutually exclusive|must be divisible by|is not divisible by)",
            r"validation errors? for \w+(?:Args|Config)\b",
            r"Error: .*greater than the derived (?:context_length|max_model_len)",
            r"Error: .*trust_remote_code=True",
            r"Assertion failed: .*(?:tokens_?Per_?Block|max_?Tokens_?In_?Buffer|cache_?Transceiver_?Config)",
            r"kv_cache_transceiver is disabled",
            r"Unsupported number of EP ranks",
            r"Assertion error .*(?:num_experts|num_ranks) % \w+ == 0",
        ),
        raised_in=(
            r"/server_args\.py",
            r"/arg_groups/",
            r"/arg_utils\.py",
            r"/vllm/config",
            r"/llm_args\.py",
            r"/dynamo/\w+/\w*args\.py",
        ),
        advice=(
            (
                r"maxNumTokens.* % tokensPerBlock",
                "make cache_transceiver_config.max_tokens_in_buffer a multiple of kv_cache_config.tokens_per_block",
            ),
            (r"trust_remote_code=True", "set trust-remote-code: true, if you trust the model's code"),
        ),
        only_before_ready=True,
        depends_on_part=True,
        general=True,
    ),
    Signature(
        "setup_failed",
        "a preamble, setup script or Dynamo's install failed",
        "read the lines above this one in the log",
        (r"pdctl: [\w ]+ failed$",),
        general=True,
    ),
)
