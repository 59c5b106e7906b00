"""Collects the diagnostic codes from the source's syntax trees.

A maker is any function with a parameter named `code`, or class with such a field. The codes are what makers are called
with. An argument that cannot be read is an error, so that no code is missed in silence.
"""

import ast
from typing import NamedTuple


class Maker(NamedTuple):
    #: The position of `code` among the arguments.
    position: int
    #: How many arguments a call must have. It tells `source.error(...)` from `parser.error(message)`.
    required: int


def codes_in(sources):
    """Return the codes in `sources`, which maps a file's name to its text. Raises ValueError."""
    trees = {name: ast.parse(text) for name, text in sources.items()}
    makers, codes = {}, set()
    for node in (node for tree in trees.values() for node in ast.walk(tree)):
        parameters = _parameters(node)
        if "code" in parameters:
            required = sum(default is None for default in parameters.values())
            makers.setdefault(node.name, set()).add(Maker(list(parameters).index("code"), required))
            if isinstance(parameters["code"], ast.Constant):
                codes.add(parameters["code"].value)
    for name, tree in trees.items():
        codes |= _codes_of_module(name, tree, makers)
    return codes


def _parameters(node):
    """Return a function's parameters or a class's fields, each with its default."""
    if isinstance(node, ast.ClassDef):
        return {ast.unparse(item.target): item.value for item in node.body if isinstance(item, ast.AnnAssign)}
    if not isinstance(node, ast.FunctionDef):
        return {}
    args = node.args
    defaults = [None] * (len(args.args) - len(args.defaults)) + args.defaults + args.kw_defaults
    return {
        arg.arg: value for arg, value in zip(args.args + args.kwonlyargs, defaults, strict=True) if arg.arg != "self"
    }


def _codes_of_module(file, tree, makers):
    constants, codes = dict(_assignments(tree.body)), set()
    forwarded = {
        inner
        for node in ast.walk(tree)
        if "code" in _parameters(node)
        for inner in ast.walk(node)
        if isinstance(inner, ast.Name) and inner.id == "code"
    }
    for statement in tree.body:
        variables = dict(_assignments(ast.walk(statement)))
        for call in (node for node in ast.walk(statement) if isinstance(node, ast.Call)):
            for value in (
                value for argument in _code_arguments(call, variables, makers) for value in _branches(argument)
            ):
                if value in forwarded or getattr(value, "attr", "") == "code":
                    continue  # It is collected where it is first written.
                value = constants.get(getattr(value, "id", ""), value)
                if not (isinstance(value, ast.Constant) and isinstance(value.value, str)):
                    raise ValueError(
                        f"{file}:{call.lineno}: write the code as text or a constant: {ast.unparse(value)}"
                    )
                codes.add(value.value)
    return codes


def _code_arguments(call, variables, makers):
    """Return what a call passes as a code. If a maker's code is not among the arguments, return the whole call."""
    if named := [keyword.value for keyword in call.keywords if keyword.arg == "code"]:
        return named
    is_partial = _names(call.func) == {"partial"}
    function, args = (call.args[0], call.args[1:]) if is_partial else (call.func, call.args)
    # As in `report = source.error if fatal else source.warning`.
    function = variables.get(getattr(function, "id", ""), function)
    is_open = is_partial or any(isinstance(argument, ast.Starred) for argument in args)
    found = []
    for maker in (maker for name in _names(function) for maker in makers.get(name, ())):
        if is_open:
            found.append(args[maker.position] if maker.position < len(args) else call)
        elif len(args) + len(call.keywords) >= maker.required:
            found += args[maker.position : maker.position + 1]
    return found


def _assignments(nodes):
    return ((ast.unparse(node.targets[0]), node.value) for node in nodes if isinstance(node, ast.Assign))


def _branches(node):
    return _branches(node.body) + _branches(node.orelse) if isinstance(node, ast.IfExp) else [node]


def _names(node):
    return {getattr(branch, "attr", None) or getattr(branch, "id", None) for branch in _branches(node)} - {None}
