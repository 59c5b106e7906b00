"""A small server with SGLang's native API, whose faults the variable FAULT chooses.

`wedge`: requests for 99 tokens never end, and its health check still passes. `leak`: a normal request that arrives
during one for no tokens never ends, nor does any later one for several. `slow-load`, `crash`: as it starts.
A prompt of N ids takes N ms to prefill, and shows in its counters as it goes.
"""

import argparse
import json
import os
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FAULT = os.environ.get("FAULT", "")
state = Counter()
running = threading.Event()
running.set()


def generate(prompt_tokens, tokens):
    state["running"] += 1
    if FAULT == "leak" and tokens and state["prefill_only"]:
        state["leaking"] = 1
    state["prefill_only"] += not tokens
    for _ in range(max(prompt_tokens // 50, 1)):
        time.sleep(0.05 if prompt_tokens >= 50 else 0.001)
        state["tokens"] += 1
    state["prefill_only"] -= not tokens
    if (FAULT == "wedge" and tokens == 99) or (state["leaking"] and tokens > 1):
        threading.Event().wait()
    running.wait()
    state["tokens"] += tokens
    state["running"] -= 1
    return {"prompt_tokens": prompt_tokens, "completion_tokens": tokens}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/metrics":
            self.answer(f"sglang:num_running_reqs {state['running']}\nsglang:realtime_tokens_total {state['tokens']}\n")
        else:
            self.answer(json.dumps({"loads": [{"num_running_reqs": state["running"], "num_waiting_reqs": 0}]}))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/generate":
            counts = generate(len(body.get("input_ids", "x")), body["sampling_params"]["max_new_tokens"])
            self.answer(json.dumps({"meta_info": counts}))
        elif self.path == "/v1/completions":
            self.answer(json.dumps({"usage": generate(len(body["prompt"]), body["max_tokens"])}))
        else:
            running.clear() if self.path == "/pause_generation" else running.set()
            self.answer("{}")

    def answer(self, text):
        self.send_response(200)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--host")
    parser.add_argument("--port", type=int)
    args, _ = parser.parse_known_args()
    for percent in range(0, 100, 10) if FAULT == "slow-load" else ():
        print(f"Loading safetensors checkpoint shards: {percent:3}% Completed", flush=True)
        time.sleep(0.4)
    if FAULT == "crash":
        print("[TP0] Scheduler hit an exception: Traceback\ntorch.OutOfMemoryError: CUDA out of memory.", flush=True)
        time.sleep(999)
    ThreadingHTTPServer((args.host, args.port), Handler).serve_forever()
