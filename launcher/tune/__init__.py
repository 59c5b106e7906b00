"""`pdctl tune`: finds the split and concurrency that give the most tokens for each GPU within latency limits.

The search is a pure function of the measurements so far. It profiles each shape in a small job, matches the rates of
prefill and decode by interpolating those measurements, deploys the most promising split, and learns from it.

    history = []
    while trials := next_trials(problem, history):
        history += [run(trial) for trial in trials]
    found = answers(problem, history)

`trials`, `history`, `predict`, `search` and `answers` are the search. The other modules are the command, which runs its
trials as jobs and keeps a journal.
"""
