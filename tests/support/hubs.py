"""Stand-ins for an image registry and for Hugging Face's Hub, on one port. They serve the files of a folder.

As a program, it serves FOLDER on ADDRESS and prints its port.
"""

import hashlib
import json
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

STAND_IN = Path(__file__).parents[1] / "lab" / "fake-enroot-import"


def install_enroot(folder):
    """Put the stand-in for enroot into `folder`, and return the variable that it needs."""
    folder.mkdir()
    (folder / "enroot").symlink_to(STAND_IN)
    (folder / "imports").touch()
    return {"FAKE_ENROOT": str(folder)}


def push(folder, tag, build, arches=("amd64", "arm64"), variables=()):
    """Point a tag of the image `org/engine` at a build."""
    images = folder / "v2/org/engine/manifests"
    images.mkdir(parents=True, exist_ok=True)

    def store(document):
        data = json.dumps(document).encode()
        digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
        (images / digest).write_bytes(data)
        return digest

    digests = {arch: store({"architecture": arch, "build": build, "variables": variables}) for arch in arches}
    index = store({"manifests": [{"digest": d, "platform": {"architecture": arch}} for arch, d in digests.items()]})
    (images / tag).write_bytes((images / index).read_bytes())


def publish(folder, revision, files):
    """Point a revision of the model `org/model` at these files, and return the commit."""
    commit = hashlib.sha1(json.dumps(files).encode()).hexdigest()
    model = folder / "org/model"
    (model / commit).mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (model / commit / name).write_text(text)
    (model / revision).unlink(missing_ok=True)
    (model / revision).symlink_to(commit)
    return commit


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self):
        status, headers, body = self.answer(self.path.partition("?")[0])
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        return body

    def answer(self, path):
        top = self.server.folder
        if path.startswith("/v2/"):
            if not (top / path[1:]).is_file():
                return 404, {}, b""
            body = (top / path[1:]).read_bytes()
            return 200, {"Docker-Content-Digest": f"sha256:{hashlib.sha256(body).hexdigest()}"}, body
        if "/private" in path:
            # A careless server, which repeats the token.
            return 403, {"X-Error-Message": f"{self.headers['Authorization']} may not read this"}, b""
        found = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)(?:/(revision|tree|resolve)/([^/]+)/?(.*))?", path)
        snapshot = found and (top / found[1] / (found[3] or "main")).resolve()
        if not (snapshot and snapshot.is_dir()):
            return 404, {"X-Error-Code": "RevisionNotFound" if found and found[3] else "RepoNotFound"}, b""
        if found[2] == "resolve":
            if not (snapshot / found[4]).is_file():
                return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": snapshot.name}, b""
            body = (snapshot / found[4]).read_bytes()
            return 200, {"X-Repo-Commit": snapshot.name, "ETag": f'"{hashlib.sha1(body).hexdigest()}"'}, body
        files = sorted(snapshot.iterdir())
        tree = [{"type": "file", "path": file.name, "size": file.stat().st_size, "oid": "0" * 40} for file in files]
        info = {"id": found[1], "sha": snapshot.name, "siblings": [{"rfilename": file.name} for file in files]}
        return 200, {}, json.dumps(tree if found[2] == "tree" else info).encode()

    def log_message(self, *_):
        pass


def server(folder, address="127.0.0.1"):
    made = ThreadingHTTPServer((address, 0), Handler)
    made.folder = Path(folder)
    return made


if __name__ == "__main__":
    with server(*sys.argv[1:]) as running:
        print(running.server_port, flush=True)
        running.serve_forever()
