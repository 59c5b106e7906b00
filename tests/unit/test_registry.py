"""Image tags against a stand-in registry on loopback, which asks for a token as the public ones do."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import given
from hypothesis import strategies as st

from launcher.submit.registry import missing_images, parse_reference
from tests.support.recipes import SGLANG, changed, site, topologies


class Registry(BaseHTTPRequestHandler):
    def do_HEAD(self):
        granted = self.headers["Authorization"] == "Bearer granted" and "private" not in self.path
        self.send_response(401 if not granted else 200 if self.path == "/v2/org/sglang/manifests/v1" else 404)
        self.send_header("WWW-Authenticate", f'Bearer realm="http://{self.headers["Host"]}/token",service="test"')
        self.end_headers()

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"token": "granted"}')

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def host():
    with ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("image", "environ", "wanted"),
    [
        ("#org/sglang:v1", {}, []),
        ("/org/sglang:nightly", {}, ["error"]),
        ("/org/sglang:nightly", {"PDCTL_OFFLINE": "1"}, []),
        ("#org/private:v1", {}, ["note"]),
    ],
)
def test_only_a_tag_that_the_registry_denies_having_is_an_error(host, image, environ, wanted):
    (topology,) = topologies(changed(SGLANG, model={"container": host + image}), at=site(environ))
    found = missing_images(topology)
    assert [d.severity for d in found] == wanted
    assert all("container:" in d.excerpt for d in found)


_WORD = st.from_regex(r"[a-z][a-z0-9]{0,5}", fullmatch=True)


@given(_WORD, _WORD, _WORD, st.sampled_from("#/"))
def test_both_spellings_of_a_reference_read_alike(host, name, tag, separator):
    assert parse_reference(f"{host}.test{separator}org/{name}:{tag}") == (f"{host}.test", f"org/{name}", tag)
    assert parse_reference(f"/{name}/{tag}.sqsh") is parse_reference(name) is None


def test_a_deleted_tag_stops_the_launch(host, pdctl):
    pdctl.env["PDCTL_OFFLINE"] = ""
    recipe = pdctl.write("r.yaml", changed(SGLANG, model={"path": "hf:a/b", "container": f"{host}/org/sglang:nightly"}))
    assert "error[missing-image]" in pdctl("launch", "-f", recipe, status=1).err
