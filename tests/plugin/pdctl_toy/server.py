"""The toy's server: OpenAI's completions, with one word for each token. The prompt `hang` is never answered."""

import argparse
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

busy, steps = set(), []


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.start()
        self.wfile.write(f"toy_busy {len(busy)}\ntoy_steps {len(steps)}\n".encode())

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        busy.add(self)
        if request.get("prompt") == "hang":
            threading.Event().wait()
        count = request["max_tokens"]
        usage = {"prompt_tokens": 8, "completion_tokens": count}
        self.start()
        if request.get("stream"):
            for n in range(count):
                time.sleep(0.002)
                steps.append(1)
                self.send({"choices": [{"text": f" w{n}"}]})
            self.send({"choices": [], "usage": usage})
            self.wfile.write(b"data: [DONE]\n\n")
        else:
            self.wfile.write(
                json.dumps({"choices": [{"text": "".join(f" w{n}" for n in range(count))}], "usage": usage}).encode()
            )
        busy.discard(self)

    def start(self):
        self.send_response(200)
        self.end_headers()

    def send(self, event):
        self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--host")
    parser.add_argument("--port", type=int)
    args = parser.parse_known_args()[0]
    ThreadingHTTPServer((args.host, args.port), Handler).serve_forever()
