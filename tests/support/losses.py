"""What the tests of lost nodes share: a deployment that can lose one, and steady requests to it."""

import contextlib
import json
import subprocess
import sys
import time

from tests.support.command import eventually
from tests.support.recipes import MOCKER, changed

#: Its first node has all that cannot move, and no worker.
SURVIVOR = changed(
    MOCKER, frontend={"placement": {"node": "dedicated"}}, roles={"decode": {"workers": 2, "critical": False}}
)
WITH_SPARE = changed(SURVIVOR, resources={"spare_nodes": 1})

_CLIENT = """
import itertools, json, sys, threading, time, urllib.request
url, body, pause, patience = sys.argv[1:]

def ask(number):
    sent = time.time()
    request = urllib.request.Request(url + "/v1/chat/completions", body.encode(), {"Content-Type": "application/json"})
    try:
        text = json.load(urllib.request.urlopen(request, timeout=float(patience)))["choices"][0]["message"]["content"]
    except Exception as error:
        text = None
        sys.stderr.write(f"{sent:.1f} {time.time() - sent:.1f} {error}\\n")
    sys.stdout.write(json.dumps({"number": number, "sent": sent, "ended": time.time(), "text": text}) + "\\n")
    sys.stdout.flush()

for number in itertools.count():
    threading.Thread(target=ask, args=[number], daemon=True).start()
    time.sleep(float(pause))
"""


class Traffic:
    """Requests from the login node at a fixed rate, whatever becomes of the earlier ones."""

    def __init__(self, login, run, question="Hello", pause=0.25, patience=20):
        found = login("endpoints", run.id, "--json").objects[0]
        messages = [{"role": "user", "content": question}]
        body = json.dumps({"model": found["model"], "messages": messages, "max_tokens": 6, "temperature": 0})
        self.url, self._file = found["router"]["url"], login.cwd / f"traffic-{run.id}.jsonl"
        command = [*login.prefix, sys.executable, "-c", _CLIENT, self.url, body, str(pause), str(patience)]
        with open(self._file, "w") as out, open(self._file.with_suffix(".errors"), "w") as errors:
            self._client = subprocess.Popen(command, env=login.environment(), stdout=out, stderr=errors)

    def __enter__(self):
        with contextlib.ExitStack() as undo:
            undo.push(self)
            self.await_answers(3)
            undo.pop_all()
        return self

    def __exit__(self, *error):
        self._client.kill()
        self._client.wait()

    def requests(self, since=0):
        ended = map(json.loads, self._file.read_text().split("\n")[:-1])
        return sorted((one for one in ended if one["sent"] >= since), key=lambda one: one["sent"])

    def await_end_of(self, moment):
        """Return once every request that was sent before a moment has been answered or has failed."""

        def has_ended():
            ended = self.requests()
            later = [one["number"] for one in ended if one["sent"] >= moment]
            return later and {one["number"] for one in ended} >= set(range(later[0]))

        eventually(has_ended, 240, "the end of the earlier requests")

    def await_answers(self, count):
        """Return the texts of so many requests in a row that are sent from now on, and all answered."""
        since = time.time()

        def in_a_row():
            texts = [one["text"] for one in self.requests(since)][-count:]
            return texts if len(texts) == count and None not in texts else None

        return eventually(in_a_row, 240, "a run of answers")


def node_of(run, process):
    return [event["node"] for event in run.events("started") if event["process"] == process][-1]


def starts_on(run, node, since):
    return [event["process"] for event in run.events("started") if event["node"] == node and event["time"] > since]
