"""`pdctl bench --vary`: measures combinations of settings on one kept job, and finds the best.

`combinations` reads what is to vary, and `check` compiles each before anything restarts. `search`, `surrogate` and
`standings` are pure: they say which step comes next, and who leads. `driver` takes those steps in a process of its own,
which outlives the terminal and keeps the `journal`.
"""
