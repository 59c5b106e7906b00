# What each diagnostic code catches, by subject, for `make reference`. tests/unit/test_codes.py holds it to the source.

Topology:
  ranks-exceed-gpus: >-
    A worker has more ranks than GPUs. Ranks are TP x PP x DP, or TP x PP with SGLang's DP attention; EP adds none.
  idle-gpus: A worker has fewer ranks than GPUs, so some of its GPUs do nothing.
  parallelism: >-
    Two sizes do not divide evenly: TP by DP, EP or CP; ranks by nodes; the prefill chunk by the page size; or the
    model's heads or experts by ranks.
  pipeline-speculation: SGLang has pipeline parallelism and speculative decoding together, on a role other than prefill.
  workers-do-not-fit: The workers need more nodes than the job has.
  idle-nodes: The job asks for nodes on which no worker is placed.
  gpu-overlap: >-
    `CUDA_VISIBLE_DEVICES` or `base-gpu-id` points a worker at GPUs that are not its own.
  gpus-per-node: >-
    `gpus_per_node` is more than the hardware has, or more than an sbatch directive asks for.
  port-clash: Two processes on one node need the same port.
  segment: >-
    `--segment` does not divide the job's nodes, is larger than a rack, or lets Slurm split a worker over two racks.
  nvlink-domain: >-
    A worker, or KV transfer over NVLink, spans more nodes than the cluster file's `rack_nodes`, or nodes that have no
    NVLink between them.
  roles: The job has neither prefill and decode workers together, nor `agg` workers alone.
  no-workers: A role does not say how many workers it has.
  placement: A frontend, benchmark client, role or spare node cannot be placed as the recipe asks.
  host-memory: >-
    The processes on a node pin more host memory than it has, or its memory is not known. The limit is the cluster
    file's `host_memory`, or `sbatch_directives.mem` if that is less.
  kv-capacity: The KV pool has no room for the longest request, or holds under half of a point's requests.
  gpu-memory: >-
    The model's weights do not fit on the GPUs. As a note, pdctl cannot tell, usually because the model is not
    downloaded.

Engines:
  unknown-flag: >-
    The engine or router has no such flag: it may be misspelt, another engine's, or from a later release. It is only a
    warning if the image's release is not known for sure, or the image is patched.
  removed-flag: The flag has been removed from the image's release. The fix names its replacement, if it has one.
  deprecated-flag: The flag still works in the image's release, but is deprecated.
  unknown-choice: The value is not one of the flag's choices, though a fork of the engine may accept it.
  bad-flag-value: >-
    A flag's value has the wrong type, is out of range, is not one of its choices or is not valid JSON; or a switch is
    given a value.
  duplicate-flag: One flag is set twice, under two spellings and with different values.
  conflicting-flags: >-
    The engine refuses these settings together, or one without another. It is only a warning if the image's release may
    not have that rule.
  engine-fault: >-
    The engine's release is known to fail with these settings, with this Dynamo, or with its CUDA on these GPUs. It is
    only a warning if the image may be patched, or the fault depends on the model or the load.
  image-refuses: >-
    Asked by `pdctl fetch` or by an earlier job, the image's own parser refused a worker's command, or Dynamo's worker
    could not be imported there. It is only a warning if the next job may get other code.
  buffer-too-small: >-
    A buffer, such as DeepEP's dispatch buffer or TensorRT-LLM's `max_tokens_in_buffer`, cannot hold the tokens that the
    other settings or the benchmark's prompts put into it.
  graph-too-small: >-
    The benchmark gives a decode batch at least twice the requests of its largest CUDA graph, in SGLang or TensorRT-LLM.
    It is not reported if that graph's requests take over a million tokens, as the KV cache may be full first.
  launcher-flag: >-
    `nnodes`, `node-rank`, `dist-init-addr` or `host` contradicts where pdctl places the worker.
  overruled: The recipe's value is ignored, because pdctl sets this flag or variable for each process.
  engine-version: >-
    The engine's exact release is not known, so the flags of several releases are accepted. `pdctl record-flags` settles
    it.
  flag-record: >-
    `pdctl record-flags` could not read the image's flags, or the file that it wrote is damaged.
  prefill-decode-mismatch: >-
    Prefill and decode differ in something that KV transfer depends on, such as page size, KV dtype, transfer backend,
    connector, model, attention ranks, pipeline stages or a Mooncake variable. Or a TensorRT-LLM role has no
    `cache_transceiver_config`.
  wrong-role-flag: >-
    `disaggregation-mode`, `kv_role` or a switch is set to what another role needs.
  engine: There is no engine of that name, or its package cannot be loaded.
  frontend: There is no frontend of that type, or the frontend cannot serve these workers or take this setting.
  sidecar: Only one role has Dynamo's sidecar, or a worker's layout cannot have one.
  nats-payload: The recipe's `max_payload_mb` is too small for the benchmark's prompts.
  connector: pdctl knows no vLLM connector of that name, or a prefill or decode role has none.
  dynamo-source: >-
    `dynamo.source` does not say exactly which Dynamo to install.
  profiling: The `profiling` block is incomplete, or does not suit the engine or the workers.

Caches, services and variables:
  cache-tier-off: >-
    A cache is configured but cannot take effect: for example HiCache without the radix cache, `hicache-size` without
    HiCache, or a `write_through` host pool that is smaller than the GPU's.
  store-unused: The job starts a Mooncake master, but no worker uses the store. KV transfer does not need a master.
  store-without-master: A worker uses the Mooncake store, but the job has no master.
  bad-size: >-
    The program that reads a size would refuse or misread it. SGLang takes only bytes, or a whole number and `gb`.
  bad-device-list: A list of RDMA devices is in another program's format, or a map of devices leaves out a GPU.
  switch-is-on: A Mooncake variable is set to `"0"` or the like, but any value turns it on.
  bad-variable: >-
    The program that reads a variable would refuse or misread its value, the value has a `$VAR` that no shell expands,
    or it cuts a worker off from its peers.
  unknown-variable: A variable's name looks like a misspelling of a known one.
  bad-reference: >-
    An `@fabric.*` or `@dram.*` reference does not exist, or needs the size of the node's memory, which is not known.
  service: A service's type, name, probe or settings cannot work.
  output-store: >-
    The output store lacks `agg` workers, a Mooncake master or a store service, or its settings are not a mapping.

Benchmarks:
  benchmark: >-
    There is no benchmark of that type, or one of its settings is missing, wrong or ignored. Examples are
    `concurrencies: auto` in a type that cannot search, and `limits` with both `tpot` and `intvty`.
  context-too-short: The benchmark's requests are longer than the engine's context length or token budget.
  bad-trace: >-
    A trace of sessions cannot be read; the file and line shown are the trace's own. `check` reads a trace of up to 32
    MiB, and `preflight` and `launch` any.
  lost-prefixes: >-
    The benchmark sends sessions, but the prefix cache is off, the router will scatter them over several caches, or they
    will outgrow the caches.
  like: The job that `pdctl size --like` names is of another model, or has no recipe.
  implausible-value: A number is allowed, but is unlikely to be what you meant.
  tune: >-
    The `tune` block is missing or wrong, a shape does not fit in its GPUs, or the benchmark cannot be tuned. As a note,
    it says that `launch` does not read the block.
  telemetry: The job cannot give the power package that the recipe asks for. With `telemetry.required`, `launch` stops.
  bad-dump: A rollout dump cannot be read.
  dump-fallback: Some rollouts have no dump of their own, so they replay that of rollout 0.
  leak-probe: >-
    `slot_leak_probe` is on, but the job has no `agg` workers that run SGLang's own server.
  trainer: pdctl does not know the trainer, or the trainer would refuse this deployment.

The file:
  yaml: The file is not valid YAML, or has a tag or a second document.
  not-a-recipe: The file is empty, or is not a mapping of keys to values.
  schema: >-
    `schema` is neither 1 nor 2.
  schema-mix: The file has a key of one schema, but is written in the other.
  unknown-key: A key is misspelt, or is indented under the wrong block.
  missing-key: A required key is missing.
  bad-key: The name of a variable or option has a character that is not allowed.
  bad-value: A value has the wrong type, or is out of range.
  duplicate-key: A key appears twice in one mapping.
  settings-for-absent-role: A role has settings but no workers, so the settings have no effect.
  no-effect: Nothing reads this setting, or another setting overrides it.
  not-implemented: >-
    srtctl has this key, but pdctl does not act on it. If it is marked `required`, or would change what is measured,
    `launch` stops.
  variant-has-no-effect: A variant is misspelt, changes nothing or repeats another; or a sweep parameter is not used.
  stale-label: The recipe's name, its file name or a comment describes a different job.
  time-limit: >-
    Slurm would refuse the time limit or read it as minutes, or it is too short to load a model or to run points of a
    fixed `duration`.
  selector: The selector after `FILE:` matches no variant, or the command needs a different selection.
  sweep: >-
    `sweep` is not a mapping of names to lists of values.
  zip: A `zip_override_*` group has no list, or its lists differ in length.
  edit: A `--set` or `--unset` is malformed, or cannot be applied to the recipe.
  too-large: >-
    The file has over 1 MiB, or over 100,000 values once its aliases are expanded; its variants have over 2,000,000
    together; or the job has over 4,096 nodes.
  too-deep: Values are nested more than 40 levels deep.
  too-many-variants: The file expands to more than 2,000 topologies, or `--vary` to more than 2,000 combinations.
  bad-ignore: >-
    A `# pdctl: ignore` comment names no code.

Launching:
  missing-path: The model, an image, a mount, a trace or the setup script does not exist.
  missing-image: The registry does not have the image's tag, or could not be asked. `PDCTL_OFFLINE=1` skips this check.
  not-fetched: >-
    The job would download an image or model, or prepare AgentX, while its GPUs wait. Or `pdctl fetch` had to skip one.
  moved-tag: The registry has a newer image under a tag than the one that was fetched.
  drift: Something has changed since the lock file was written. As a note, it names what the lock file pins.
  identity: The image or the model is not what the recipe's `identity` says.
  fetch: An image or model could not be fetched, or Slurm refused the job for it.
  old-dynamo: >-
    The default Dynamo 0.8.0 would be installed beside a newer engine than it was made for, or would refuse the flags
    of vLLM's workers.
  rehearsal: >-
    `-f` names a rehearsal's directory, and the job would run for real.
  bad-mount: >-
    pyxis cannot make the mount: a path has a comma or a colon, or the mount point is not absolute.
  program: A program that the job needs is not installed.
  local-container: >-
    `--local` was given, but the recipe needs a container.
  secret: >-
    A secret in the recipe or cluster file would have to be written to a file, which pdctl never does. That includes a
    secret in the name of the job or of a process.
  api-key: >-
    An API key cannot work: Dynamo takes none, or the router's and the workers' differ.
  shared-namespace: The recipe fixes Dynamo's namespace on an etcd or NATS that other jobs may share.
  redacted: >-
    A lock file or stored recipe says `REDACTED` in place of a secret. It is only a note if your environment has the
    value.
  sbatch: >-
    `sbatch` refused the job, or the recipe has a directive that pdctl cannot follow.
  srun-option: >-
    `srun` or pyxis would refuse one of `srun_options`. Or it is misspelt, or undoes one of pdctl's own, as `export`
    does without `ALL`.
  slurm: A Slurm command failed or got no answer, or a signal stopped a launch.
  no-slurm: >-
    `sbatch` or `srun` is not on this machine's `PATH`.
  no-recipes: The folder has no recipe, or none of the topologies can be launched.
  allocation: The allocation that `--jobid` names is not yours, is not running, or cannot be used.

Jobs:
  retry: The job has not ended, or a retry of it is running or has succeeded.
  no-such-job: No job has that id or directory.
  no-such-process: The job has no process or role of that name.
  no-plan: The job's `plan.json` cannot be read.
  not-serving: The job is not ready yet, is down or has ended.
  model-changed: >-
    The model's files have changed, so an update would leave workers with different weights. Restart all of them.
  not-kept: The job ends with its benchmark, so it takes no `bench` or `update`. Launch with `--keep` or `--serve-only`.
  older-job: The job was started by an older pdctl, which cannot take this one's command.
  not-owner: The job is another user's.
  more-nodes: The recipe needs more nodes or GPUs than the running job or the allocation has.
  new-secret: The changed recipe has a secret that the job was not launched with.
  refused: >-
    The job refused a request and changed nothing: another update came first, or its nodes lack something.
  resume: >-
    A tuning cannot be resumed: its journal cannot be read, its recipe, model or image has changed, or another `pdctl
    tune` is working in its folder. Or a job has no `--vary` to resume.
  vary: What `--vary` names cannot be read or needs a budget, or an earlier `--vary` has not finished on that job.

Files, reports and other commands:
  unreadable: A file cannot be read.
  unwritable: A report or an export cannot be written.
  output: An output directory, a file or standard output cannot be written, or something else is already there.
  exists: The file to write already exists.
  no-such-example: No shipped recipe has that name.
  no-results: The paths given to `report` hold no results.
  skipped-result: >-
    `report` left out a result file that it could not read.
  doctor: The nodes could not be surveyed.
  migrate: The recipe cannot be written in schema 2 without changing its plan.
  inferencex: The recipe lacks something that InferenceX's files need, or a given file is not in InferenceX's format.
  inferencex-mismatch: A row of InferenceX's master config is missing, or differs from its recipe.
  changelog: >-
    `perf-changelog.yaml` breaks one of InferenceX's rules, or git has no base to compare it with.
  setup: >-
    `pdctl setup` could not get a program or wheel for the nodes' architecture.
  download: A download failed.
  checksum: A download does not match its published checksum, or the checksum is missing.
