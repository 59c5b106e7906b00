"""`pdctl tune`: finds the split and concurrency that give the most tokens for each GPU within latency limits.

The search is a pure function of the measurements so far. It profiles each shape in a small job, matches the rates of
prefill and decode by interpolating those measurements, deploys the most promising split, and learns from it.

    history = []
    while trials := next_trials(problem, history):
        history += [run(trial) for trial in trials]
    found = answers(problem, history)

| The search's modules | Hold |
| --- | --- |
| `trials` | `Problem`, `Split`, `Trial` and `Outcome` |
| `search` | `next_trials`, and `preview` for a dry run |
| `answers` | `answers`: the best that was measured |
| `profiles` | The first, small trials |
| `history` | What the outcomes say: readings, ceilings on concurrency, dropped shapes, GPU-hours |
| `curves`, `predict` | Interpolation, and what it promises for a split |

| The command's modules | Hold |
| --- | --- |
| `command` | One call of `pdctl tune`, from the recipe to the answer |
| `block` | The recipe's `tune` block, lengths and limits |
| `candidates` | The shapes and splits that can start, as a `Problem` |
| `recipes` | The recipe of each trial, and the best one |
| `driver` | The loop above, with retries and resuming |
| `budget` | Each job's share of the GPU-hours |
| `jobs` | Trials as jobs: in the queue, in an allocation or on this machine |
| `outcomes` | What a job's directory says: readings, the point that failed, and who is at fault |
| `journal` | The tuning's folder, and the record that `--resume` reads |
| `summary` | The sentences, tables and JSON of an answer or a dry run |
| `stored` | `recipe.yaml`, `best.yaml` and `report.html` |
"""
