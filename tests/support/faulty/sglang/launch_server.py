"""A small server with SGLang's native API, whose faults the variable FAULT chooses.

`wedge`: requests for 99 tokens never end, and its health check still passes. `leak`: a normal request that arrives
during one for no tokens never ends, nor does any later one for several. `hang`: it never starts to serve.
`crash`: the same, after a fatal line. `slow-load`: it logs each phase of its load once the job has recorded the one
before, and a fatal line with the last. `says:TEXT`: it answers with TEXT for every token. `echo`: it repeats the
prompt's last word, as random weights may. `late`: it opens its port only once the file `open` exists.

While it serves, `POST /seize` makes all later requests hang, `/mute` also its metrics, `/crash` prints 50 MB and a
fatal line, and `/quit` makes it exit with 0. Like SGLang, it asks for `--api-key` except on /health and
/metrics.

A prompt of N ids takes N ms to prefill, and meanwhile its counter of tokens is higher at every reading.
`GET /state` returns its counters, for a test to wait on.
"""

import argparse
import json
import os
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

FAULT = os.environ.get("FAULT", "")
FATAL = "[TP0] Scheduler hit an exception: Traceback\ntorch.OutOfMemoryError: CUDA out of memory."
state = Counter()
leaking = threading.Event()
running = threading.Event()
running.set()


def generate(prompt_tokens, tokens):
    state["running"] += 1
    if state["seize"]:
        threading.Event().wait()
    if FAULT == "leak" and tokens and state["prefill_only"]:
        leaking.set()
    state["prefill_only"] += not tokens
    state["prefilling"] += 1
    leaking.wait(prompt_tokens / 1000)
    state["prefilling"] -= 1
    state["tokens"] += 1
    state["prefill_only"] -= not tokens
    if (FAULT == "wedge" and tokens == 99) or (leaking.is_set() and tokens > 1):
        threading.Event().wait()
    running.wait()
    state["tokens"] += tokens
    state["running"] -= 1
    return {"prompt_tokens": prompt_tokens, "completion_tokens": tokens}


def text_for(prompt, counts):
    word = FAULT[5:] if FAULT.startswith("says:") else " " + str(prompt).split()[-1] if FAULT == "echo" else None
    return " Paris, of course" if word is None else word * counts["completion_tokens"]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if state["mute"]:
            threading.Event().wait()
        if self.is_refused():
            return
        if self.path == "/who":
            self.answer(os.environ["SRTCTL_OUTPUT_DIR"])
        elif self.path == "/state":
            self.answer(json.dumps(state))
        elif self.path.endswith(("server_info", "model_info")):
            self.answer(json.dumps({"served_model_name": args.served_model_name}))
        elif self.path == "/v1/models":
            self.answer(json.dumps({"object": "list", "data": [{"id": args.served_model_name, "owned_by": "sglang"}]}))
        elif self.path == "/metrics":
            state["readings"] += 1
            state["tokens"] += state["prefilling"]
            self.answer(f"sglang:num_running_reqs {state['running']}\nsglang:realtime_tokens_total {state['tokens']}\n")
        else:
            self.answer(json.dumps({"loads": [{"num_running_reqs": state["running"], "num_waiting_reqs": 0}]}))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.is_refused():
            return
        if self.path == "/generate":
            counts = generate(len(body.get("input_ids", "x")), body["sampling_params"]["max_new_tokens"])
            self.answer(json.dumps({"meta_info": counts, "text": text_for(body.get("text", "x"), counts)}))
        elif self.path == "/v1/completions":
            if args.log_requests:
                print(f"Receive: obj=GenerateReqInput(text={body['prompt']!r})", flush=True)
            # A prompt of text is prefilled at once.
            counts = generate(1 if isinstance(body["prompt"], str) else len(body["prompt"]), body["max_tokens"])
            self.answer(json.dumps({"usage": counts, "choices": [{"text": text_for(body["prompt"], counts)}]}))
        elif self.path == "/crash":
            # srun keeps a line to itself until it is whole.
            end = "\n" if "SLURM_JOB_ID" in os.environ else ""
            print("[TP0] Decode batch. #running-req: 1\n" * 1_400_000, FATAL.partition("\n")[0], end=end, flush=True)
            self.answer("{}")
        elif self.path in ("/seize", "/mute"):
            state[self.path[1:]] = 1
            self.answer("{}")
        elif self.path == "/quit":
            os._exit(0)
        else:
            running.clear() if self.path == "/pause_generation" else running.set()
            self.answer("{}")

    def is_refused(self):
        is_open = not args.api_key or self.path in ("/health", "/metrics")
        if refused := not (is_open or self.headers["Authorization"] == f"Bearer {args.api_key}"):
            self.answer('{"error": "Unauthorized"}', 401)
        return refused

    def answer(self, text, status=200):
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())


def load_slowly():
    events = Path(os.environ["SRTCTL_OUTPUT_DIR"], "events.jsonl")
    for percent in (0, 50, 90):
        print(f"Loading safetensors checkpoint shards: {percent:3}% Completed", FATAL * (percent == 90), flush=True)
        while f" {percent}%" not in events.read_text():
            time.sleep(0.05)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--host")
    parser.add_argument("--served-model-name")
    parser.add_argument("--port", type=int)
    parser.add_argument("--api-key", default=os.environ.get("OWN_KEY"))
    parser.add_argument("--log-requests", action="store_true")
    args, _ = parser.parse_known_args()
    if FAULT == "slow-load":
        load_slowly()
    while FAULT == "late" and not os.path.exists("open"):
        time.sleep(0.05)
    if FAULT == "crash":
        print(FATAL, flush=True)
    if FAULT in ("crash", "hang"):
        time.sleep(999)
    ThreadingHTTPServer((args.host, args.port), Handler).serve_forever()
