"""Recipes for the engine in this folder, which stands in for SGLang and has faults on demand."""

from pathlib import Path

from tests.support.recipes import changed

POST = """
import http.client, json, os, time

def post(path, **body):
    connection = http.client.HTTPConnection(os.environ["SRT_FRONTEND_HOST"], os.environ["SRT_FRONTEND_PORT"])
    connection.request("POST", path, json.dumps(body))
    return connection

"""


def faulty_recipe(fault="", script=None, **more):
    """Return a recipe for one worker with `fault`. `script` is Python for its benchmark, and can call `post`."""
    recipe = {
        "schema": 2,
        "name": "faulty",
        "model": {"path": "hf:example/unused", "container": "none"},
        "resources": {"gpus_per_node": 1},
        "frontend": {"type": "sglang", "enable_multiple_frontends": False},
        "roles": {"agg": {"workers": 1, "env": {"FAULT": fault, "PYTHONPATH": str(Path(__file__).parent)}}},
        "health_check": {"stall_seconds": 3},
        "benchmark": {"type": "custom", "command": 'python3 -c "$SCRIPT"', "env": {"SCRIPT": POST + (script or "")}},
    }
    return changed(recipe, **more)
