# What each field of a report's records means, for `make reference`. `<stat>` stands for any statistic.
# tests/unit/test_reference.py holds the names to the code.

The job:
  name: The job's name.
  job_id: Its id.
  launched: When it was launched, in ISO 8601 and UTC.
  tags: Its tags, as a list.
  benchmark: Which of its benchmarks this is, from 1.
  revision: >-
    The revision of its deployment: 1, and one more for each `pdctl update`.
  settings: >-
    For a job with several benchmarks: this one's value of each recipe key that was changed after the launch.
  varied: >-
    Its value of each recipe key that differs among the report's jobs and benchmarks, apart from the numbers of workers,
    GPUs and nodes and the benchmark's type, lengths and concurrencies. The CSV has a column for each such key instead,
    named by its dotted path.
  versions: >-
    The packages, CUDA and driver that its workers had. If roles differ, a value names them: `0.5.20 (prefill); 0.5.21
    (decode)`. It is empty for srtctl's jobs.
  topology: >-
    Such as `2Px4 + 1Dx8`: two prefill workers of 4 GPUs each, and one decode worker of 8. `A` stands for aggregated.
  gpus, prefill_gpus, decode_gpus: >-
    The GPUs of all workers, and of each role. Idle GPUs and spare nodes are not counted. In an aggregated job all three
    are equal.
  model: The model's name, as the client recorded it.

The point:
  workload: The name of what was sent, which is that of the result's folder. For a score, it is the score's name.
  workload_key: >-
    That name, every setting that decides what is sent, a digest of the data, and a fingerprint of the model. Only
    points with the same key are ranked together.
  concurrency: The requests in flight, or the open sessions. It is 0 for a trace that is sent at its recorded times.
  rollout_id: >-
    For `replay`: the rollout's number.
  file: The result file. It is null for a point that a failed job never reached.
  valid: False if the point is invalid, missing or disturbed.
  reason: Why it is not valid.
  failure_rate: The share of its requests that failed. Those add no tokens or latencies.
  incidents: What happened to the job while it was measured, as sentences.
  marks: Its marks, as a list.
  measured_again: Whether a lost node spoilt it, and it was measured again.
  submission_valid, submission_invalid_reasons: >-
    For AgentX: whether its client says that the point may be published, and if not, why.
  score, count: >-
    For an evaluation: its score, and the number of answers that this rests on.

Throughput and latency:
  duration: The measured time. For sessions it runs from the first request's start to the last one's end.
  completed: The requests that were answered.
  output_throughput, total_token_throughput: >-
    Output tokens a second, and input and output tokens a second, for the whole deployment.
  request_goodput: The requests a second that met aiperf's thresholds.
  tput_per_gpu: Input and output tokens a second, divided by `gpus`. Cached input counts.
  output_tput_per_gpu: Output tokens a second, divided by `decode_gpus`; for sessions, by `gpus`.
  input_tput_per_gpu: Input tokens a second, divided by `prefill_gpus`; for sessions, by `gpus`.
  <stat>_ttft: >-
    The time to the first token. `<stat>` is `mean`, `median`, `std`, `p90` or `p99`; sessions also have `p50`, `p75`
    and `p95`.
  <stat>_tpot: >-
    The time for each later token, averaged over a request. A point has none if each reply had one token or came all at
    once.
  <stat>_itl: The time between the chunks of a reply. For sessions it equals TPOT.
  <stat>_e2el: The time for a whole request.
  <stat>_intvty: >-
    Interactivity: the tokens a second that one user sees. It is 1 / that statistic of TPOT, so `p90_intvty` describes
    the slow requests.
  <stat>_full_response_itl, <stat>_full_response_intvty: >-
    For sessions: TPOT counted up to the end of the reply, and its inverse.
  <stat>_e2e_norm_tpot, <stat>_e2e_norm_intvty: >-
    For sessions: a whole request's time divided by its answer's tokens, and its inverse, which `--min-e2e-intvty`
    limits.

Ranking:
  ranked: >-
    Whether it takes part: it is valid, and no mark keeps it out.
  pareto: >-
    Whether it is on the front: no ranked point beats it in `tput_per_gpu` or `median_intvty` and at least equals it in
    the other. Sessions use `p90_full_response_intvty`.
  best: >-
    Whether it has the highest `tput_per_gpu` within the limits. For `replay`, the best job is the fastest over the
    rollouts that all jobs ran.
  tied: Whether it shares that place with another job, which is within the noise and within 7%.
  limits: The limits that it was held to.
  limits_from_recipe: Whether those are its recipe's `benchmark.limits`, which apply if you give the report none.
  meets_limits: >-
    Whether it meets them. Repeats are judged by their mean, so all have the same `meets_limits`, `best` and `pareto`.
  repeats: How many ranked points its job's revision has with this traffic and concurrency.
  tput_per_gpu_of_repeats: Their mean `tput_per_gpu`.
  tput_per_gpu_spread, median_ttft_spread, median_tpot_spread: >-
    The highest of those repeats less the lowest, as a share of their mean.
  at_edge: >-
    For a best point: whether a concurrency that was not measured may be better. It is its job's only one, its highest
    while throughput still rises by 7% for each doubling, or its lowest while throughput falls by 7% to the next.
  near_limit: >-
    For a best point: whether a latency is closer to its limit than the spread of its repeats. Without repeats, the
    noise is taken as 11% for TTFT, 1% for TPOT and 3.5% for a whole request.
  warnings: Those doubts, as sentences.

What held it back:
  bottleneck: One of the bottlenecks below.
  bottleneck_certain: >-
    False if pdctl had to guess, usually because the workers export no queues. The table then adds `?`.
  bottleneck_evidence: The figures that show it, in words.
  bottleneck_worker: The worker that is slow, overloaded or full, if it is about one.
  explanation: A sentence with the bottleneck, its evidence and what to try.
  lost_prefixes_cause: >-
    If the bottleneck is `lost_prefixes`: one of the causes below.
  ttft_waiting: The mean time that a request spent in the queue of a prefill or aggregated worker.
  ttft_prefill: The mean time that it was being prefilled, with the rest of its batch.
  ttft_transfer: >-
    The mean time that its KV cache was being sent. SGLang sees the end only between batches, so this can include one
    prefill.
  ttft_waiting_for_decode: The mean time that it waited for decode's memory, and then for a place in its batch.
  ttft_other: >-
    The rest of the mean TTFT: the router, the tokenizer, the network, and any part that is null.

Caches:
  cache_hit_rate: >-
    The share of the prompts' tokens that came from a cache, over all prefill or aggregated workers. It is null if a
    worker restarted during the point.
  cache_hit_rate_gpu, cache_hit_rate_host, cache_hit_rate_store: >-
    The parts of that from the GPU, from host memory and from the store. vLLM's external hits count as the store's if
    the recipe has one, and otherwise as the host's.
  cache_hit_ceiling: >-
    What a cache of unlimited size would have given. It is known for `sessions`, `agentx` and `sa-bench`.
  cache_hit_source: >-
    Who counted: the `workers`' metrics, their `replies`, or the `router`. The last is only what Dynamo's router
    expected, and the table shows it with `~`.
  predicted_cache_hit_rate, predicted_cache_hit_rate_low, predicted_cache_hit_rate_high: >-
    For sessions: what `pdctl size` expected at the launch, and its range.
  cache_pool_tokens: The tokens that one rank's largest pool holds.
  store_puts, store_gets, store_evictions: The keys that the Mooncake master counted during the point.
  store_fetches_wasted: The share of the tokens fetched from the store that were dropped for lack of room.

Power:
  avg_power_w, avg_total_gpu_power_w: >-
    The mean power of one GPU, and of all the workers' GPUs, during the point. It covers the GPUs' boards alone, and is
    null if the point took under about 2 s or a GPU's readings have a gap.
  total_gpu_energy_j: Their energy, in joules.
  joules_per_input_token, joules_per_output_token, joules_per_total_token, joules_per_successful_query: >-
    That energy for each token or request.
  prefill_avg_power_w, prefill_gpu_energy_j, prefill_joules_per_input_token: The same for prefill's GPUs alone.
  decode_avg_power_w, decode_gpu_energy_j, decode_joules_per_output_token: The same for decode's GPUs alone.
  throttled: >-
    A sentence for each GPU that was throttled 25 percentage points more of the time than the others of its role, or for
    a quarter of the time with a clock 5% lower. The point is still ranked.

marks:
  disturbed: >-
    A node, worker or RDMA link was lost, a worker was restarting, the job was suspended, or another client sent
    requests. Its file says `valid: false`, but the job does not fail for it.
  warm_cache: Or aiperf ran out of its trace and began again. `pdctl update --restart prefill` gives an empty cache.
  client_bottleneck: >-
    One of its processes used over 90% of a core, or it read its sockets late by more than both 20 ms and 10% of the
    median TTFT.
  screen: A point that the search ended early has this mark too, and its file says why in `ended_early`.
  drain_unchecked: >-
    No worker reports how many requests it holds, so requests left over after the point would not have been seen.
  not_for_submission: >-
    AgentX's client says that the run breaks a rule for publishing, as your own trace or a point of under 15 minutes
    does.

bottlenecks:
  slow_worker: >-
    A worker took 1.5 times as long as the others of its role for a token or a prefill, with no more than 1.2 times
    their load.
  lost_prefixes: >-
    The hits are at least 5 percentage points below `cache_hit_ceiling`, or without that below a lower concurrency's,
    and this gives prefill a quarter more work.
  routing: A worker served twice as many requests as another, which chance does not explain.
  transfer: >-
    KV transfer took 40% of the TTFT, at least 50 ms, and 1.5 times as long as the prefill. Or prefill's cache is full
    of what it has yet to send.
  prefill, decode: >-
    The wait for that role took 30% of the TTFT and 5% of the whole request. Or no queue formed, but throughput has
    stopped rising, and this phase grew more since a lower concurrency.
  kv_cache: Requests waited while a worker's KV cache had no room for one more, or a worker put 5% of its requests back.
  load: >-
    `req_rate` or a small data set kept under half of the concurrency in flight.
  neither: Nothing held it back yet.

lost prefixes:
  small_host_pool: >-
    A fifth of what was fetched from the store was dropped from host memory before it was used. Raise `hicache-size`; a
    larger store does not help.
  small_store: The store evicted at least one key for every ten that were put. Give it larger segments.
  unread_store: >-
    The store was written, but hardly read. Set `hicache-storage-prefetch-policy: wait_complete`.
  no_cache: No worker found any prefix, and room was not the reason. Turn the prefix cache on.
  scattered: >-
    The sessions would fit in the caches together, but the router spreads each over several. Use a router that follows
    prefixes or sessions.
  small_cache: The caches are too small. Add or enlarge HiCache, add a store, or run fewer sessions.

result files:
  started_at, ended_at: The measured window, in seconds since 1970.
  valid, invalid_reason: Whether it may be published, and if not, why. An invalid point is still written.
  first_error, failure_reasons: >-
    What the first failed request said; and the ten commonest reasons, each with its `count` and one `error` like it.
  max_failure_rate: The share of its requests that were allowed to fail. It overrides the recipe's.
  drained: >-
    Whether the workers held no more requests within 30 s of the last reply. It is null if none says how many it holds,
    or if aiperf cancelled some.
  limit_first_token_seconds, limit_per_token_seconds, limit_e2e_per_token_seconds, limit_statistic: The recipe's limits.
  concurrency_searched: "Whether `concurrencies: auto` chose the point."
  ended_early: Why a search cut it short.
  p50_finished_seconds, p90_finished_seconds, p99_finished_seconds: >-
    For `replay`: when that share of the rollout's requests had finished.
  tail_seconds: "For `replay`: how long the last tenth of its requests took."
  cache_flushed: "For `replay`: whether the prefix cache was emptied before this rollout."
