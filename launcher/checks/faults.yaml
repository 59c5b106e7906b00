# Faults of particular releases, which an engine's parser lets through. `Fault` in faults.py says what each key means.
# Take a row's releases from the engine's source, and its days from when the changes were merged.

faults:
  # Dynamo's worker imports parts of the engine that move between releases.
  - engine: sglang
    dynamo: [null, 1.5.0.dev20260831]
    releases: [0.5.19, null]
    days: [2026-08-28, null]
    severity: error
    effect: every worker dies as it imports sglang.srt.server_args_config_parser, which SGLang has moved
    fixes: ["{dynamo}"]
    source: https://github.com/ai-dynamo/dynamo/pull/14054
  - engine: sglang
    dynamo: [0.8.0, 0.8.1]
    releases: [0.5.10, 0.5.18]
    severity: error
    effect: every worker dies as it imports sglang.srt.tracing, which SGLang has moved
    fixes: ["{dynamo}"]
    source: https://github.com/SemiAnalysisAI/InferenceX/pull/2913
  - engine: sglang
    dynamo: [1.2.0, null]
    releases: [0.5.5, 0.5.9]
    severity: error
    effect: every worker dies as it imports sglang.srt.utils.network, which SGLang does not have yet
    fixes: ["{dynamo}", "{upgrade}"]
    source: https://github.com/ai-dynamo/dynamo/tree/v1.2.1/components/src/dynamo/sglang
  - engine: sglang
    dynamo: [1.5.0, 1.6.1]
    imports: true
    releases: [1.0.1, null]
    severity: error
    effect: every worker dies once it has loaded, as it reads TokenizerManager.context_len, which SGLang has removed
    fixes: [use an image of SGLang 0.5.23]
    source: https://github.com/ai-dynamo/dynamo/tree/v1.6.1/components/src/dynamo/sglang
  - engine: vllm
    dynamo: [0.7.0, 0.8.1]
    releases: [0.13.0, 0.18.1]
    severity: error
    effect: every worker dies as it imports RequestPrompt, which vLLM has removed
    fixes: ["{dynamo}"]
    source: https://github.com/ai-dynamo/dynamo/tree/v0.8.1/components/src/dynamo/vllm
  - engine: vllm
    dynamo: [0.7.0, 1.0.2]
    releases: [0.19.0, null]
    severity: error
    effect: every worker dies as it imports vllm.inputs.data, which vLLM has removed
    fixes: ["{dynamo}"]
    source: https://github.com/ai-dynamo/dynamo/tree/v1.0.2/components/src/dynamo/vllm
  - engine: vllm
    dynamo: [1.1.0, 1.2.1]
    releases: [0.12.0, 0.18.1]
    severity: error
    effect: every worker dies as it imports MultiModalUUIDDict from vllm.inputs, which does not have it yet
    fixes: ["{dynamo}", "{upgrade}"]
    source: https://github.com/ai-dynamo/dynamo/tree/v1.1.1/components/src/dynamo/vllm
  - engine: vllm
    dynamo: [1.5.0, 1.6.1]
    releases: [0.32.0, null]
    severity: error
    effect: every worker dies as it imports get_engine_zmq_addresses from vllm.v1.engine.utils, which no longer has it
    fixes: [use an image of vLLM 0.31.0]
    source: https://github.com/ai-dynamo/dynamo/tree/v1.6.1/components/src/dynamo/vllm

  # The image's CUDA
  - engine: [sglang, vllm]
    when: "@gpu=b200|gb200"
    cuda_below: "12.8"
    severity: warning
    effect: its kernels are not built for Blackwell, which needs CUDA 12.8
    fixes: [use an image with CUDA 13 (cu130)]
    source: https://github.com/vllm-project/vllm/blob/main/docs/getting_started/installation/gpu.cuda.inc.md
  - engine: vllm
    when: "@gpu=b300|gb300"
    cuda_below: "13.0"
    severity: warning
    effect: Triton's ptxas may not know this GPU's sm_103a, and then the workers die at their first kernel
    fixes: [use an image with CUDA 13 (cu130)]
    source: https://github.com/vllm-project/vllm/pull/37630
  - engine: sglang
    when: "@gpu=b300|gb300"
    unless: TRITON_PTXAS_PATH
    cuda_below: "13.0"
    severity: warning
    effect: Triton's ptxas may not know this GPU's sm_103a, and then the workers die at their first kernel
    fixes: [use an image with CUDA 13 (cu130)]
    source: https://github.com/sgl-project/sglang/issues/14075

  # Flags that nightly builds lost before any release did
  - engine: sglang
    when:
      - cuda-graph-max-bs
      - cuda-graph-bs
      - enable-breakable-cuda-graph
      - enforce-piecewise-cuda-graph
      - piecewise-cuda-graph-compiler
      - piecewise-cuda-graph-max-tokens
      - piecewise-cuda-graph-tokens
      - mamba-scheduler-strategy
      - nsa-decode-backend
      - nsa-prefill-backend
    days: [2026-09-09, 2026-09-18]
    severity: warning
    effect: the workers exit on that flag, since SGLang removed its deprecated aliases on 2026-09-08
    fixes: ["{replacement}"]
    source: https://github.com/sgl-project/sglang/pull/38375

  # Experts
  - engine: sglang
    when:
      - moe-runner-backend=flashinfer_cutedsl moe-a2a-backend=deepep @role!=decode
      - moe-runner-backend=flashinfer_cutedsl moe-a2a-backend=deepep deepep-mode=normal @role=decode
    unless: deepep-mode=low_latency
    releases: [0.5.5, 0.5.16]
    severity: error
    effect: >-
      the first forward pass dies, since CuteDSL's experts take only DeepEP's low-latency dispatch, and deepep-mode is
      normal for prompts unless it is low_latency
    fixes: [remove moe-a2a-backend and set moe-runner-backend to flashinfer_cutlass]
    source: https://github.com/SemiAnalysisAI/InferenceX/pull/2299

  # Speculation
  - engine: sglang
    when: speculative-algorithm=EAGLE|EAGLE3|NEXTN|STANDALONE @role=decode
    prefill_unless: speculative-algorithm
    spares_mla: true
    releases: [0.5.5, 0.5.7]
    severity: warning
    effect: >-
      unless the model has latent attention (MLA), a prefill with no draft writes the values of its KV cache to the
      wrong layers of decode, and the answers are wrong with no error
    fixes: [give prefill the speculative flags of decode, "{upgrade}"]
    source: https://github.com/sgl-project/sglang/pull/17212
  - engine: sglang
    when: speculative-algorithm=DSPARK @role=decode
    releases: [0.5.16, 0.5.16]
    days: [2026-07-13, 2026-07-31]
    severity: error
    effect: decode dies at its first batch, since it can begin a draft from a transferred prompt only for EAGLE
    fixes: ["{upgrade}", remove the speculative flags]
    source: https://github.com/sgl-project/sglang/pull/31513
  - engine: sglang
    when: speculative-algorithm=DFLASH @role=decode
    releases: [0.5.11, 0.5.19]
    severity: error
    effect: decode dies at its first batch, since it cannot begin a DFLASH draft from a transferred prompt
    fixes: ["{upgrade}", remove the speculative flags]
    source: https://github.com/sgl-project/sglang/issues/36140
  - engine: sglang
    when: decode-context-parallel-size>1 speculative-algorithm=DSPARK @role=decode
    prefill: speculative-algorithm=DSPARK
    prefill_unless: decode-context-parallel-size>1
    releases: [0.5.17, 0.5.19]
    days: [2026-08-01, 2026-09-04]
    severity: warning
    effect: the draft's KV cache has another shape than the model's, so prefill's bootstrap thread dies and requests hang
    fixes: [remove decode-context-parallel-size, "{upgrade}"]
    source: https://github.com/sgl-project/sglang/pull/34343

  # Caches
  - engine: sglang
    when: disaggregation-decode-enable-offload-kvcache disaggregation-decode-enable-radix-cache @role=decode
    releases: [0.5.11, 0.5.20]
    severity: warning
    effect: both free a finished request's pages, and decode dies of a "pool memory leak" after its first requests
    fixes: [remove disaggregation-decode-enable-radix-cache, "{upgrade}"]
    source: https://github.com/sgl-project/sglang/issues/27666
  - engine: sglang
    when: enable-dsa-cache-layer-split enable-hierarchical-cache hicache-storage-backend=mooncake
    releases: [0.5.16, null]
    severity: error
    effect: >-
      the worker dies at its first backup to host memory, which needs hicache-mem-layout layer_first, since SGLang
      replaces that layout for Mooncake
    fixes: [remove enable-dsa-cache-layer-split]
    source: https://github.com/sgl-project/sglang/pull/37122
  - engine: sglang
    when: enable-dsa-cache-layer-split enable-hierarchical-cache
    unless: hicache-mem-layout=layer_first hicache-storage-backend=mooncake
    releases: [0.5.16, null]
    severity: error
    effect: the worker dies at its first backup to host memory, which needs the layer_first layout
    fixes: [set hicache-mem-layout to layer_first, remove enable-dsa-cache-layer-split]
    source: https://github.com/sgl-project/sglang/pull/37122
  - engine: sglang
    when: mamba-scheduler-strategy=extra_buffer @role=decode
    unless: "@mamba-slots>2"
    releases: [0.5.10, 0.5.10]
    severity: warning
    effect: a request takes three Mamba slots where the pool has counted one, and decode dies when they run out
    fixes: [remove mamba-scheduler-strategy and set disable-radix-cache to true, "{upgrade}"]
    source: https://github.com/sgl-project/sglang/issues/25079
  - engine: sglang
    when: mamba-scheduler-strategy=extra_buffer @role=decode
    unless: "@mamba-slots>1"
    releases: [0.5.7, 0.5.8]
    severity: warning
    effect: a request takes two or three Mamba slots where the pool has counted one, and decode dies when they run out
    fixes: [remove mamba-scheduler-strategy and set disable-radix-cache to true]
    source: https://github.com/sgl-project/sglang/pull/19002

# The release of each engine that a release of Dynamo was made for, and that Dynamo's own image has, oldest first.
dynamo:
  0.8.0: {sglang: 0.5.6}
  0.8.1: {sglang: 0.5.6}
  0.9.0: {sglang: 0.5.8}
  0.9.1: {sglang: 0.5.8}
  1.0.0: {sglang: 0.5.9, vllm: 0.16.0}
  1.0.2: {sglang: 0.5.9, vllm: 0.16.0}
  1.1.0: {sglang: 0.5.10, vllm: 0.19.0}
  1.1.1: {sglang: 0.5.10, vllm: 0.19.0}
  1.2.0: {sglang: 0.5.11, vllm: 0.20.1}
  1.2.1: {sglang: 0.5.11, vllm: 0.20.1}
  1.3.0: {sglang: 0.5.14, vllm: 0.23.0}
  1.3.1: {sglang: 0.5.14, vllm: 0.23.0}
  1.4.0: {sglang: 0.5.16, vllm: 0.26.0}
  1.4.2: {sglang: 0.5.16, vllm: 0.26.0}
  1.5.0: {sglang: 0.5.18, vllm: 0.28.0}
  1.5.1: {sglang: 0.5.18, vllm: 0.28.0}
  1.6.0: {sglang: 0.5.21, vllm: 0.31.0}
  1.6.1: {sglang: 0.5.21, vllm: 0.31.0}

# The last release whose own image has CUDA 12.9 if its tag names no other.
last_with_cuda_12: {sglang: 0.5.10, vllm: 0.19.1}
