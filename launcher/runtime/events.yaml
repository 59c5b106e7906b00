# Every event of events.jsonl, for `make reference`: what it means, and its fields.
# tests/unit/test_reference.py holds both to the source.

The job:
  job_started:
    means: The supervisor has started. After a requeue, this begins the next attempt.
    fields:
      version: the version of this file's format, 1
      plan_version: the newest version of `plan.json` that the job reads
      job_id: the job's id
      nodes: its hosts
      host, pid: where the supervisor runs
      can: which of `exec`, `bench`, `update` and `stop` it supports
      rehearsal: whether it is a rehearsal
  surveyed:
    means: The survey is over.
    fields:
      nodes: the hosts in the plan's order, which may differ from Slurm's
  blamed:
    means: The survey or the link test has found nodes at fault.
    fields:
      nodes: those to exclude
  retried:
    means: With `--retries`, the job has submitted itself again.
    fields:
      job_id, output_dir: the new attempt
      exclude: the nodes that it avoids
  time_limit:
    means: The job has learnt its time limit, or that has changed.
    fields:
      ends_at: when it ends, in seconds since 1970
  serving:
    means: The deployment is ready. This comes again after each update.
    fields:
      url: where to send requests
  suspended:
    means: The job has just been resumed after a suspension.
    fields:
      seconds: how long that lasted
  warning:
    means: Something is wrong, but does not fail the job.
    fields:
      message: what is wrong
      kind: if present, a kind of cause or of warning
      process: if present, the step that reported it
      search: as in `result`, if a search found no winner
  verdict:
    means: The outcome is decided, and the job starts to stop its processes.
    fields:
      state: >-
        `succeeded`, `failed`, `cancelled` or `requeued`
      cause: the cause of a failure, or null
  ended:
    means: Everything has stopped. A job that could not begin has this event alone.
    fields:
      state, cause: as in `verdict`

Processes:
  started:
    means: A process has been started.
    fields:
      process: its name, such as `decode-0`
      role: a label, such as `decode` or `frontend`
      owner: >-
        `job`, `deployment` or `benchmark`
      node: its host
      log: its log, relative to `logs/`
      pid: the process that the supervisor started, which under Slurm is its `srun`
      entry, settings: if present, how `pdctl exec` enters its container, and the variables that the link test added
  phase:
    means: A worker has logged a new phase of loading.
    fields:
      process: its name
      message: the phase
  ready:
    means: A process has passed its readiness probes.
    fields:
      process: its name
  exited:
    means: A process has ended by itself.
    fields:
      process: its name
      status: its exit status, or minus the signal that killed it
  stopped:
    means: The supervisor has stopped a process.
    fields:
      process, status: as in `exited`
  progress:
    means: A step says how far it is. The other fields depend on the step.
    fields:
      process: its name
      message: what it says
      begins: the concurrency of a point that begins
      completed, seconds_left: a running point's finished requests and its time left, every 30 s
      seconds, rounds: how long the link test took
      protocol, segments, remote_segments, object_bytes, put_bytes_per_second, get_bytes_per_second: >-
        what the store's check moved, and how fast
      planned_bytes, capacity_bytes, peak_bytes, peak_keys, peak_clients, puts, failed_puts, gets, evicted_keys: >-
        the store's use, at the end of the job
  result:
    means: A step has a result, such as a finished point.
    fields:
      process: its name
      message: the result in words
      search: >-
        at the end of `concurrencies: auto`, the winning `concurrency` (or null) and the `reason` for which the search
        ended
      commit: the commit of a model that was downloaded

Losses:
  worker_lost:
    means: A worker has failed, and the job goes on.
    fields:
      worker, process: the worker, and its process that failed
      message: why
      seconds: how long it had already been stuck
      returns: whether it will be started again
  worker_back:
    means: A lost worker serves again.
    fields:
      worker: its name
  node_lost:
    means: The job has given up a node.
    fields:
      node: its name
      message: why
      spare: the node that takes its place, if any
      processes: what ran on it
      seconds: how long it had already been of no use
      nodes: the job's hosts as they are now
      heals: whether `healed` or `serving` will follow
  healed:
    means: What a lost node had is running again on a spare.
    fields: {}
  link_down:
    means: An RDMA port that the job uses, or a member of its bond, has gone down.
    fields:
      process: the step that watches the ports
      node, link: which one
      message: what is wrong
      brief: whether it disturbs only the point of this moment, as when an active-backup bond fails over
  link_up:
    means: That link is back.
    fields:
      process, node, link, message: as in `link_down`

Benchmarks and requests:
  benchmarking:
    means: The deployment serves, and the launch's first benchmark starts.
    fields: {}
  benchmark_started:
    means: A benchmark begins, in a job that is kept, takes requests or has several benchmarks.
    fields:
      number: its number in the job, from 1
      revision: the revision of the deployment that it runs on
      type: its `benchmark.type`
      folder: its folder, or empty if it writes to `logs/`
      is_own: whether it is one of the recipe's own
      request: the id of the `pdctl bench` that asked for it, or null
  benchmark_ended:
    means: That benchmark has ended.
    fields:
      number: its number
      state, cause: how it ended, and the cause of a failure
  request_queued:
    means: The job has received a request.
    fields:
      request: its id
      kind: >-
        `bench`, `update` or `stop`
  update_started:
    means: An update begins.
    fields:
      request: its id
      revision: the new revision's number
      keep, stop, start: the processes that stay, stop and start; one that restarts is in the last two
      absent: the processes that stay down because their node is lost
  request_ended:
    means: A request is finished.
    fields:
      request: its id
      state: >-
        `succeeded`, `failed` or `refused`
      cause: the cause of a failure, or null
      message, fix: for a refusal, why and what to do
  deployment_failed:
    means: The deployment is down, and the job is kept so that an update can mend it.
    fields:
      revision: the revision that failed
      cause: why
      seconds: how long the job may now be idle before it ends
  kept:
    means: The job has done its work, and keeps its allocation.
    fields:
      seconds: how long it may be idle before it ends

cause:
  kind: Its kind.
  message: What went wrong.
  fix: What to do about it.
  process, node: The process that failed first and its node, or null.
  nodes: All nodes that it concerns, such as both ends of a link.
  evidence: The lines that show it, usually from a log.
  phase: >-
    How far the process had come, if its log shows that: `starting` (before it began to load), `loading`,
    `first_request` or `serving`.
  raised_in: The last frame of its traceback, or the last in the engine's own code, as `file:function`.
  recipe: The settings that the fix or the error names, each with its `file`, `line`, `key` and `value`.
  last_success: >-
    Added by `explain`, `status`, `wait` and `report` if an earlier job of that name in the same folder succeeded: its
    `job_id`, and the `changes` since, each with `what`, `before` and `after`.

reason:
  limit: A little more concurrency breaks a limit.
  saturated: Throughput no longer rises. The winner is the lowest concurrency that gives about the most.
  collapsed: >-
    For sessions: throughput collapses with more of them.
  most, points: That key of `benchmark.auto` ended the search, so another concurrency may be better.
  unmet: No point met the limits. The job still succeeds.
  screened: >-
    For sessions: only screens were asked for, so there is no winner.
