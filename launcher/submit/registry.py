"""Asks an image's registry whether it still has the tag. Nightly tags are deleted, and pyxis finds out in the job.

Only a clear "no such manifest" is an error. A registry that cannot be reached, or wants a login, gives a note.
"""

from __future__ import annotations

import http.client
import json
import re
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from launcher.checks.silence import unsilenced
from launcher.diagnostics import Diagnostic
from launcher.pipeline import Topology
from launcher.recipe.document import Path

#: Set to anything, it keeps pdctl from asking.
OFFLINE = "PDCTL_OFFLINE"

_DEFAULT_REGISTRY = "registry-1.docker.io"
_SECONDS = 5
_MANIFESTS = ", ".join(
    f"application/vnd.{kind}+json"
    for kind in (
        "oci.image.index.v1",
        "oci.image.manifest.v1",
        "docker.distribution.manifest.list.v2",
        "docker.distribution.manifest.v2",
    )
)
_REFERENCE = re.compile(
    r"(?:docker://)?(?:[\w.$-]+@(?=[\w.:-]+#))?(?:(?P<host>[\w.:-]+)#|(?P<dotted>localhost|[\w-]+[.:][\w.:-]+)/)?"
    r"(?P<repository>[a-z0-9][a-z0-9._/-]*)(?::(?P<tag>\w[\w.-]*))?(?:@(?P<digest>sha256:[0-9a-f]{64}))?",
    re.ASCII,
)


class Reference(NamedTuple):
    host: str
    repository: str
    #: A tag or a digest.
    version: str

    @property
    def url(self) -> str:
        scheme = "http" if re.fullmatch(r"(localhost|127(\.\d+){3})(:\d+)?", self.host) else "https"
        return f"{scheme}://{self.host}/v2/{self.repository}/manifests/{self.version}"


def parse_reference(image: str) -> Reference | None:
    """Read an image's name as pyxis or Docker writes it. A file is None, and so is a bare word, which is an alias."""
    found = _REFERENCE.fullmatch(image)
    if not found or image.endswith((".sqsh", ".squashfs")) or not re.search("[/:#]", image):
        return None
    host, repository = found["host"] or found["dotted"] or "docker.io", found["repository"]
    if host == "docker.io":
        host, repository = _DEFAULT_REGISTRY, repository if "/" in repository else f"library/{repository}"
    return Reference(host, repository, found["digest"] or found["tag"] or "latest")


def missing_images(topology: Topology) -> list[Diagnostic]:
    said = [] if topology.site.environ.get(OFFLINE) else list(_ask_about_each(topology))
    return [d for d in unsilenced(topology.loaded.source, said) if d in said]


def _ask_about_each(topology: Topology) -> Iterator[Diagnostic]:
    source, plan = topology.loaded.source, topology.plan
    for image in sorted({str(p.container.image) for p in (plan.processes if plan else ()) if p.container}):
        reference = parse_reference(image)
        answer = ask(reference) if reference else 200
        if reference and answer == 404:
            message = f"{reference.host} has no {reference.version} of {reference.repository}, for the image {image}"
            fix = "use a tag that it has, or a .sqsh file imported while this one existed"
            yield source.error("missing-image", _where(topology, image), message, fix)
        elif answer != 200:
            reason = (
                "wants a login" if answer in (401, 403) else f"answered {answer}" if answer else "cannot be reached"
            )
            message = f"whether the image {image} exists is not known: its registry {reason}"
            yield source.note("missing-image", _where(topology, image), message, f"set {OFFLINE}=1 to skip this")


@cache
def ask(reference: Reference) -> int:
    """Return the registry's HTTP status for the manifest, or 0 if it gave none."""
    try:
        status, challenge = _head(reference.url, {})
        terms = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        realm = terms.pop("realm", "")
        if status != 401 or not realm.startswith(("https://", reference.url.partition("/v2/")[0] + "/")):
            return status
        # Public images need a token too, which anyone may have.
        query = urllib.parse.urlencode({"scope": f"repository:{reference.repository}:pull", **terms})
        with _opener(realm).open(f"{realm}{'&' if '?' in realm else '?'}{query}", timeout=_SECONDS) as answer:
            granted = json.loads(answer.read(1 << 20))
        return _head(reference.url, {"Authorization": f"Bearer {granted.get('token') or granted['access_token']}"})[0]
    except urllib.error.HTTPError:
        return 401
    except (OSError, http.client.HTTPException, ValueError, KeyError, AttributeError):
        return 0


def _opener(url: str) -> urllib.request.OpenerDirector:
    """A login node often reaches registries through a proxy, which cannot reach this machine's own."""
    return urllib.request.build_opener(urllib.request.ProxyHandler({} if url.startswith("http://") else None))


def _head(url: str, headers: dict[str, str]) -> tuple[int, str]:
    request = urllib.request.Request(url, headers={"Accept": _MANIFESTS, **headers}, method="HEAD")
    try:
        with _opener(url).open(request, timeout=_SECONDS) as answer:
            return answer.status, ""
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.headers.get("WWW-Authenticate", "")


def _where(topology: Topology, image: str) -> Path:
    recipe, site = topology.loaded.recipe, topology.site
    assert recipe is not None
    written: dict[Path, str | None] = {
        ("model", "container"): recipe.model.container,
        **{("roles", name, "container"): role.container for name, role in recipe.roles.items()},
        **{("services", n, "container"): service.container for n, service in enumerate(recipe.services)},
        ("frontend", "container_image"): recipe.frontend.container_image,
        ("frontend", "nginx_container"): recipe.frontend.nginx_container,
        ("benchmark", "container_image"): recipe.benchmark.container_image,
    }
    named = (path for path, name in written.items() if name and site.image(name) == image)
    return next(named, ("model", "container"))
