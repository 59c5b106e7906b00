"""A job's own etcd and NATS let in the job's steps, and no one else."""

from __future__ import annotations

import json

from tests.support.recipes import MOCKER, SHORT_BENCHMARK, changed

KNOCK = """
import json, os, socket, urllib.error, urllib.request

def etcd(path, body, token=""):
    headers = {"Authorization": token} if token else {}
    request = urllib.request.Request(f"http://{host}:2379/v3/{path}", json.dumps(body).encode(), headers)
    try:
        return json.load(urllib.request.urlopen(request))
    except urllib.error.HTTPError:
        return {}

def nats(**login):
    with socket.create_connection((host, 4222)) as connection, connection.makefile("rw") as stream:
        stream.readline()
        print("CONNECT", json.dumps(login), end="\\r\\n", file=stream, flush=True)
        return stream.readline().startswith("+OK")

env, host, entry = os.environ, os.environ["SRT_FRONTEND_HOST"], {"key": "aGk=", "value": "aGk="}
token = etcd("auth/authenticate", {"name": env["ETCD_AUTH_USERNAME"], "password": env["ETCD_AUTH_PASSWORD"]})["token"]
login = {"user": env["NATS_AUTH_USERNAME"], "pass": env["NATS_AUTH_PASSWORD"]}
ours = [bool(etcd("kv/put", entry, token)), nats(verbose=True, **login)]
others = [bool(etcd("kv/put", entry)), bool(etcd("kv/range", {"key": "aGk="})), nats(verbose=True)]
json.dump([ours, others, env["ETCD_AUTH_PASSWORD"]], open(env["ANSWERS"], "w"))
"""


def test_dynamo_and_the_recipes_scripts_log_in_and_the_password_is_in_no_file(login, lab):
    answers = login.cwd / "answers.json"
    knock = {"type": "custom", "command": f"python3 {login.write('knock.py', KNOCK)}", "env": {"ANSWERS": str(answers)}}
    recipe = changed(MOCKER, dynamo={"request_plane": "nats"}, benchmark=[knock, SHORT_BENCHMARK])
    (run,) = login.launch(recipe, "--wait")
    ours, others, password = json.loads(answers.read_text())
    assert (ours, others) == ([True, True], [False, False, False])
    assert [path for path in run.path.rglob("*") if path.is_file() and password.encode() in path.read_bytes()] == []
