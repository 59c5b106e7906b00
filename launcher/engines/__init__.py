"""Inference engines. Each is a package, here or in another distribution, that defines one `Engine`.

`base` says what an engine must provide, and `registry` finds one by its name. The compiler and the checks know an
engine only through those two. An engine's own package builds on the compiler and the checks, as a plugin does.
"""
