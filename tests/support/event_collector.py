"""Collects from the source's syntax trees what a job can record: its events with their fields, and kinds of cause.

An argument that cannot be read is an error, so that nothing is missed in silence.
"""

import ast
from collections import defaultdict

#: Where each function or class takes a kind, if it is not given by name.
_KIND_AT = {"Cause": 0, "Problem": 0, "_cause": 1, "ProgramError": 3, "fail": None, "report": None, "add": None}
#: What a step reports under these names becomes an event, to which the supervisor adds `process`.
_REPORTED = ("progress", "result", "warning", "link_down", "link_up")


def kinds_in(sources, known):
    """Return the kinds of cause and of warning. `sources` maps a file's name to its text. Raises ValueError.

    `known` gives the values of arguments that cannot be read, by file and the argument's text.
    """
    trees, kinds = {file: ast.parse(text) for file, text in sources.items()}, set()
    constants = [pair for tree in trees.values() for pair in _assigned(tree.body) if pair[0].isupper()]
    for file, scope, call, name in _calls(trees):
        if name not in _KIND_AT:
            continue
        at = _KIND_AT[name]
        given = [k.value for k in call.keywords if k.arg == "kind"] + (call.args[at : at + 1] if at is not None else [])
        for spread in (k.value for k in call.keywords if k.arg is None):
            given += [value for key, value in _items(spread) if key == "kind"]
        for argument in given:
            kinds |= _texts(argument, [*_assigned(ast.walk(scope)), *constants], known, file)
    return kinds


def events_in(sources, known):
    """Return each event's fields. `known` gives those of a `**argument` that cannot be read. Raises ValueError."""
    events = defaultdict(set)
    for file, scope, call, name in _calls({file: ast.parse(text) for file, text in sources.items()}):
        is_added = name == "add" and ast.unparse(call.func).endswith("record.add")
        if not (call.args and (is_added or name == "report")):
            continue
        variables = list(_assigned(ast.walk(scope)))
        for event in _texts(call.args[0], variables, known, file):
            if is_added or event in _REPORTED:
                events[event] |= set() if is_added else {"process", "message"}
                for keyword in call.keywords:
                    events[event] |= {keyword.arg} if keyword.arg else _keys(keyword.value, variables, known, file)
    return dict(events)


def _calls(trees):
    """Yield each call, with its file, the function or statement around it, and the name that is called."""
    for file, tree in trees.items():
        for top in tree.body:
            for scope in top.body if isinstance(top, ast.ClassDef) else [top]:
                for call in (node for node in ast.walk(scope) if isinstance(node, ast.Call)):
                    yield file, scope, call, getattr(call.func, "attr", None) or getattr(call.func, "id", None)


def _assigned(nodes):
    """Yield each name with a value that it is given, also in `a, b = x, y` and `for a in (x, y)`."""
    for node in nodes:
        if isinstance(node, ast.For) and isinstance(node.iter, ast.Tuple):
            yield from ((ast.unparse(node.target), value) for value in node.iter.elts)
        elif isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign) and node.value:
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                yield from zip(map(ast.unparse, target.elts), node.value.elts, strict=False)
            else:
                yield ast.unparse(target), node.value


def _texts(node, variables, known, file):
    text = ast.unparse(node)
    if (file, text) in known:
        return set(known[file, text])
    if isinstance(node, ast.Constant):
        return {node.value}
    if isinstance(node, ast.IfExp):
        return _texts(node.body, variables, known, file) | _texts(node.orelse, variables, known, file)
    if getattr(node, "attr", "").endswith("kind"):
        return set()  # It is collected where it is first written.
    if values := [value for name, value in variables if name == text]:
        return set().union(*(_texts(value, variables, known, file) for value in values))
    raise ValueError(f"{file}:{node.lineno}: write it as text or a constant: {text}")


def _keys(node, variables, known, file):
    text = ast.unparse(node)
    if (file, text) in known:
        return set(known[file, text])
    values = [value for name, value in variables if name == text] or [node]
    if keys := {key for value in values for key, _ in _items(value)}:
        return keys
    raise ValueError(f"{file}:{node.lineno}: write the fields as a dict in the same function: {text}")


def _items(node):
    """Return the items of a dict that is written out, also on either side of `if` and `else`."""
    if isinstance(node, ast.IfExp):
        return _items(node.body) + _items(node.orelse)
    pairs = zip(node.keys, node.values, strict=True) if isinstance(node, ast.Dict) else ()
    return [(key.value, value) for key, value in pairs if isinstance(key, ast.Constant)]
