"""Inference engines. Each is a package or module, here or in another distribution, that defines one `Engine`.

`base` says what an engine must provide, and `interface` what it is given. The compiler and the checks know an engine
only through those two, and an engine knows nothing of the compiler.
"""
