"""Recipes for the engine in this folder, which stands in for SGLang and has faults on demand."""

from pathlib import Path

from tests.support.recipes import changed

POST = """
import http.client, json, os, time

def send(method, path, body=None):
    connection = http.client.HTTPConnection(os.environ["SRT_FRONTEND_HOST"], os.environ["SRT_FRONTEND_PORT"])
    connection.request(method, path, body, {"Authorization": "Bearer " + os.environ.get("OPENAI_API_KEY", "")})
    return connection

def post(path, **body):
    return send("POST", path, json.dumps(body))

def counter(name):
    return json.load(send("GET", "/state").getresponse()).get(name, 0)

def until_above(name, value):
    while counter(name) <= value:
        time.sleep(0.05)

"""


def faulty_recipe(fault="", script=None, **more):
    """Return a recipe for one worker with `fault`. `script` is Python for its benchmark, and follows `POST`."""
    recipe = {
        "schema": 2,
        "name": "faulty",
        "model": {"path": "hf:example/unused", "container": "none"},
        "resources": {"gpus_per_node": 1},
        "frontend": {"type": "sglang", "enable_multiple_frontends": False},
        "roles": {"agg": {"workers": 1, "env": {"FAULT": fault, "PYTHONPATH": str(Path(__file__).parent)}}},
        "health_check": {"stall_seconds": 3},
        # So that only the watchdog reads the engine's metrics.
        "observability": {"scrape_metrics": False},
        "benchmark": {"type": "custom", "command": 'python3 -c "$SCRIPT"', "env": {"SCRIPT": POST + (script or "")}},
    }
    return changed(recipe, **more)
