"""`pdctl tune`: finds the split and concurrency that give the most tokens for each GPU within latency limits.

The search is a pure function of the measurements so far. It profiles each shape in a small job, matches the rates of
prefill and decode by interpolating those measurements, deploys the most promising split, and learns from it.

    history = []
    while trials := next_trials(problem, history):
        history += [run(trial) for trial in trials]
    found = answers(problem, history)

| Module | Holds |
| --- | --- |
| `trials` | `Problem`, `Split`, `Trial` and `Outcome` |
| `search` | `next_trials`, and `preview` for a dry run |
| `answers` | `answers`: the best that was measured |
| `profiles` | The first, small trials |
| `history` | What the outcomes say: readings, dropped shapes, GPU-hours |
| `curves`, `predict` | Interpolation, and what it promises for a split |
"""
