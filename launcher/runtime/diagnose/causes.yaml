# The kinds of cause that pdctl's own checks raise, for `make reference`: what each means, and its usual fix.
# Those that are read from logs have their words in signatures/, and the watchdog's fixes are in supervise/blame.py.
# tests/unit/test_reference.py holds the kinds to the source.

slurm:
  never_scheduled:
    means: >-
      Slurm holds the job for a reason that cannot pass, such as `BadConstraints`, `PartitionConfig`,
      `PartitionTimeLimit`, `DependencyNeverSatisfied`, or an account's or QOS's limit for one job. The job is still in
      the queue.
    fix: Run `pdctl cancel JOB`, change what the message names, and launch again.
  slurm_segment:
    means: >-
      The job asked for `--segment`, and was cancelled while it waited for nodes. Slurm does that if it cannot form the
      segments, but a plain `scancel` looks the same.
    fix: >-
      Ask for a smaller segment, or on a single rack set `use_segment_sbatch_directive: false`.
  allocation:
    means: The job has fewer nodes than its plan needs.
    fix: Submit it with `pdctl launch`, and do not change `--nodes`.
  slurm_unreachable:
    means: A step could not start for 6 minutes, because Slurm's controller did not answer.
    fix: Launch again once it is back.
  node_lost:
    means: A node died or no longer starts steps, and the job could not go on without it.
    fix: Launch again, and tell the site. To outlive a node, set `resources.spare_nodes`.
  supervisor_lost:
    means: The job ended without a verdict, because its supervisor was killed.
    fix: Read the end of the job's log, and launch again.
  supervisor_error:
    means: pdctl's supervisor crashed.
    fix: This is a bug in pdctl. Report it with the evidence.
  start_failed:
    means: A process could not be started, usually because its log could not be opened.
    fix: Check the output directory's disk.
  disk_full:
    means: The output directory's disk is full.
    fix: Free space or quota, or choose another folder with `-o`.
  output_unreachable:
    means: The output directory has been out of reach for 6 minutes.
    fix: Have the file system checked, and launch again.
  output_deleted:
    means: The output directory was deleted while the job ran. A job that only serves goes on.
    fix: Launch again, and leave the directory until the job has ended.
  suspended:
    means: >-
      The job was suspended, and a process exited soon after. Dynamo's workers do so once their leases in etcd lapse,
      after up to 10 s.
    fix: Launch again, in a partition that does not suspend jobs.

survey:
  path_missing:
    means: The model, an image or a mount is not on a node that uses it.
    fix: Copy or mount it there, or correct the path.
  program_missing:
    means: >-
      A program or Python module is absent, and the process has no setup script or `PATH` of its own that could supply
      it.
    fix: Use an image that has it, or install it in `setup_script`.
  container_start_failed:
    means: The container starts on some nodes and not on others.
    fix: Read the log that the cause names, or exclude those nodes.
  container_no_space:
    means: >-
      `ENROOT_DATA_PATH` has less room than the image files' own size, or fills up while they are unpacked. Less than
      2.5 times that size gives a warning.
    fix: Free space there, or exclude the node.
  container_read_only:
    means: The container's root is read-only, although pdctl asked for a writable one. It fails a job that has workers.
    fix: >-
      Ask the site to allow writable containers. Or mount a writable home with `default_mounts`, and add this kind to
      `survey_tolerates`.
  port_in_use:
    means: One of the job's ports is taken, or a program that is not the job's answers on it.
    fix: Stop what holds it (`ss -ltnp`), and remove fixed ports from the recipe so that pdctl can move them.
  no_address:
    means: A node has no IPv4 address but loopback.
    fix: Have its network checked.
  interface_missing:
    means: >-
      A node lacks a network interface that the recipe names. If it is the cluster file's `network_interface`, this is a
      warning.
    fix: Correct the name, or use `@fabric.socket-ifname`.
  gpu_missing:
    means: >-
      `nvidia-smi` fails, lists too few GPUs, or is absent though other nodes have it.
    fix: Have the node's driver and GPUs checked, or correct `gpus_per_node`.
  gpu_busy:
    means: >-
      Other processes hold over 10% of the memory of one of the job's GPUs. Used memory that no process holds is only a
      warning, because on Grace the page cache can sit there.
    fix: End those processes, or exclude the node.
  host_memory_exhausted:
    means: >-
      The job pins more host memory than is free, or than its cgroup allows. A size that pdctl only estimates gives a
      warning.
    fix: Lower `hicache-size` or the store's segments, or raise `sbatch_directives.mem`.
  rdma_device_missing:
    means: >-
      The job needs RDMA, and a node has no usable device, cannot open it in `/dev/infiniband`, or lacks one that you
      named. Or a client of the store asked for `rdma` and got another transport.
    fix: Use `@fabric.rdma-devices`, and let the container see `/dev/infiniband`.
  wrong_gid:
    means: A RoCE device has no usable GID, or lacks the index that you named.
    fix: Remove your GID index or use `@fabric.rdma-gid-index`. `pdctl doctor` shows the right one.
  rdma_path_unreachable:
    means: >-
      The nodes have no address family in common, or the link test or the store's check could not move data between two
      of them. The cause names both ends.
    fix: >-
      Follow the cause's own fix. It is usually UDP port 4791, unequal MTUs, isolated rails, flow control, or TCP ports
      15000 to 17000.
  memlock_limit:
    means: >-
      The hard limit on locked memory is below what a client of the store registers, which is its bytes times its
      devices.
    fix: Ask the site to raise slurmd's limit.
  nvlink_domain:
    means: A worker that needs NVLink would span two NVLink domains.
    fix: >-
      Use a `--segment` that keeps each worker in one rack. If a node is in no domain, have its fabric state checked
      with `nvidia-smi -q`.
  imex_not_working:
    means: A node of a worker that needs NVLink has no IMEX channel or daemon.
    fix: >-
      Have the site start `nvidia-imex` and set `SwitchType=switch/nvidia_imex`, and let the container see
      `/dev/nvidia-caps-imex-channels`.
  survey_failed:
    means: A node's survey did not reach the output directory.
    fix: Use an output folder that all nodes share.
  unbound_value:
    means: A process needs a value, such as an `@fabric.*` reference, that the survey did not find on its node.
    fix: Write the value itself in the recipe.

running:
  process_exited:
    means: >-
      A process exited when it should not have, and its log shows no error. Workers, routers and pdctl's own services
      must not exit even with status 0.
    fix: Read its log. A process that is killed from outside, as when host memory runs out, leaves no line about it.
  fatal_log_line:
    means: A worker logged a fatal line, such as SGLang's `Scheduler hit an exception`, and its log says no more.
    fix: Read its log.
  startup_timeout:
    means: The time for start-up has passed, and no worker has reached a new phase of loading for `stall_seconds`.
    fix: Read the log of the process that is named. If it was only slow, raise `health_check.max_attempts`.
  not_serving:
    means: The workers have started, but requests still fail a minute later, or are refused for lack of an API key.
    fix: Read the router's log, and give the router and the workers the same key.
  wrong_answers:
    means: >-
      The first answers are `!` over and over, are all empty or one repeated token, or lack
      `health_check.answer_contains`. The KV cache or a kernel is probably broken.
    fix: >-
      Check the KV cache's type and transfer, the attention backend and the quantization. For random weights, set
      `health_check.check_answers: false`.
  tcp_fallback:
    means: >-
      Mooncake found no RDMA device and sent the KV cache over TCP. This fails a job if the cluster file has `fabric` or
      the nodes have RDMA; otherwise it warns, and marks the results.
    fix: Run `pdctl doctor --nodes 2 --container IMAGE`. If you want TCP, set `MC_FORCE_TCP=1` in both roles.
  open_files_limit:
    means: A node's hard limit of open files is too low for a router to have a socket for each client.
    fix: Lower the concurrency, or ask the site to raise the limit.
  slot_leak:
    means: >-
      `health_check.slot_leak_probe` found that a worker loses request slots.
    fix: >-
      Use SGLang 0.5.10 or newer, or set `disable-overlap-schedule: true`.
  frozen:
    means: A process, or a child of it, has been stopped, as by SIGSTOP, for `stall_seconds`.
  unresponsive:
    means: >-
      A worker, a router, etcd, the Mooncake master or a service with an HTTP probe has not answered for
      `stall_seconds`.
  stalled:
    means: A worker holds requests, and its counters have shown no work for `stall_seconds`.
  worker_unregistered:
    means: A worker has been missing from the router's list for `stall_seconds`.
  rdma_port_down:
    means: >-
      A worker or store has had no RDMA port for 30 s. Or the survey found a port down that you named, or that is up on
      other nodes.
  mooncake_master_down:
    means: The Mooncake master does not answer the store's check, or an `external` one takes no connection.
    fix: Read `logs/mooncake_master.out`, or correct `external`.
  store_unreachable:
    means: The store's check could not start a client, or could not put or get an object.
    fix: Check `MOONCAKE_PROTOCOL`, and read `logs/store_check_*.out`.
  store_corrupt:
    means: An object that was read back from the store differs from what was written.
    fix: Have that node checked. With DMA-BUF, set `MC_MAX_MR_SIZE=4294967296`.
  store_segment_lost:
    means: A segment has disappeared from the store. It is a warning if its process is not critical, or restarts.
    fix: Read that process's log.
  model_changed:
    means: >-
      The model's files have changed since the running workers loaded them. An update is refused; a worker that restarts
      by itself gives a warning.
    fix: Put the model back, or restart all roles with `pdctl update --restart`.
  stopped:
    means: >-
      `pdctl bench --stop` or `pdctl update --now` ended a benchmark or a start.
    fix: Run it again.

benchmark:
  benchmark_setup:
    means: >-
      The benchmark's tool, tokenizer, data set or folder cannot be used. Most of this is checked while the model loads.
    fix: Follow the cause's own fix, which names the key to change.
  bad_dump:
    means: A rollout dump cannot be read.
    fix: Use a complete file from `--save-debug-rollout-data`.
  offload_failed:
    means: A worker refused to release or resume its memory between rollouts.
    fix: Read its log, or remove `benchmark.offload`.
  invalid_benchmark:
    means: >-
      A point is not valid: too many requests failed, no token came back, the answers repeat one token, or a worker
      still holds requests 30 s after the last reply. Or a tool wrote no result.
    fix: >-
      Read the evidence, and the workers' logs from that time. To allow some failures, set `benchmark.max_failure_rate`.
  low_score:
    means: An evaluation's score is below `benchmark.min_score`.
    fix: Check the model, its precision and the engine's settings.
  telemetry_missing:
    means: The recipe requires the power package, and a GPU's power cannot be read or the package is not complete.
    fix: >-
      Read the evidence, or set `telemetry.required: false`.

warnings:
  bond_degraded: A bond under an RDMA device has lost a member. The message gives the bandwidth that is left.
  slow_rail: In the link test, a rail was three times slower than the others, twice in a row.
  links_not_tested: The link test could not run, usually because the image has no Mooncake.
  fabric_setting: The link test found a fault that a variable mends, and pdctl has set that variable.
  container_not_shared: >-
    Every step unpacks its own copy of the image, because pyxis is older than 0.15 or `enroot` is not on the node's
    `PATH`.
  other_ports: Another job holds the usual ports, so this one uses free ones. `pdctl endpoints` gives them.
  not_critical: A process that is not critical has failed, and the job goes on.
  drift: The job runs on something else than its lock file records.
  identity: The job runs on something else than the recipe's `identity` says.
  warm_cache: A prefix cache could not be emptied between points.
  unmet: No point met the benchmark's limits. The job still succeeds.
  missed_aim: No point met `benchmark.auto.aim`.
  idle: >-
    A kept job will soon be released because it is idle, or cannot see all requests because the workers have no metrics.
  time_limit: The job will soon reach its time limit.
