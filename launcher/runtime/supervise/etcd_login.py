"""Makes a job's etcd ask for the job's password. etcd has no flag for that, only calls to a server that runs."""

from __future__ import annotations

import json
from typing import Any

from launcher.web import fetch

#: From the key \\0 to the key \\0, in base64, means all keys.
_ALL_KEYS = {"key": "AA==", "range_end": "AA=="}


def require_login(url: str, password: str) -> bool:
    """Return whether etcd now asks for it. It may do so already, if it has been started again. Raises UNREACHABLE."""

    def call(path: str, token: str = "", **body: Any) -> dict[str, Any]:
        status, text = fetch(f"{url}/v3/{path}", body, headers={"Authorization": token} if token else {})
        return dict(json.loads(text)) if status == 200 else {}

    if call("auth/authenticate", name="root", password=password):
        return True
    call("auth/user/add", name="root", password=password)
    call("auth/user/changepw", name="root", password=password)
    call("auth/role/add", name="root")
    call("auth/user/grant", user="root", role="root")
    call("auth/enable")
    if not (token := call("auth/authenticate", name="root", password=password).get("token")):
        return False
    # Nothing of the job has used it yet, so all that it holds came from someone else while it was open.
    call("kv/deleterange", token, **_ALL_KEYS)
    for name in set(call("auth/user/list", token).get("users", ())) - {"root"}:
        call("auth/user/delete", token, name=name)
    return True
