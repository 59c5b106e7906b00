"""Asks an image's registry about its tag. Nightly tags get deleted, and pyxis would find that out only in the job.

Only a clear "no such manifest" is an error. A registry that cannot be reached, or wants a login, gives a note.
"""

import http.client
import json
import re
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from launcher.compiler.setup.containers import images_named
from launcher.diagnostics import Diagnostic
from launcher.pipeline import Topology
from launcher.recipe.cluster import Site
from launcher.recipe.document import Path
from launcher.recipe.source import unsilenced

#: Set to anything, it keeps pdctl from asking.
OFFLINE = "PDCTL_OFFLINE"

_DEFAULT_REGISTRY = "registry-1.docker.io"
_LOOPBACK = r"(localhost|127(\.\d+){3})(:\d+)?"
_SECONDS = 5
_MANIFESTS = (
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json"
)
_REFERENCE = re.compile(
    r"(?:docker://)?(?P<user>[\w.$-]+@(?=[\w.:-]+#))?(?:(?P<host>[\w.:-]+)#|(?P<dotted>localhost|[\w-]+[.:][\w.:-]+)/)?"
    r"(?P<repository>[a-z0-9][a-z0-9._/-]*)(?::(?P<tag>\w[\w.-]*))?(?:[@:](?P<digest>sha256:[0-9a-f]{64}))?",
    re.ASCII,
)


class Reference(NamedTuple):
    host: str
    repository: str
    #: A tag or a digest.
    version: str

    @property
    def url(self) -> str:
        scheme = "http" if re.fullmatch(_LOOPBACK, self.host) else "https"
        return f"{scheme}://{self.host}/v2/{self.repository}/manifests/{self.version}"


class ManifestReply(NamedTuple):
    #: The HTTP status, or 0 if the registry gave none.
    status: int
    digest: str = ""
    #: How to get a token, if one is needed.
    challenge: str = ""


def parse_reference(image: str) -> Reference | None:
    """Read an image's name as pyxis or Docker writes it. A file is None, and so is a bare word, which is an alias."""
    found = _REFERENCE.fullmatch(image)
    if not found or image.endswith((".sqsh", ".squashfs")) or not re.search("[/:#]", image):
        return None
    host, repository = found["host"] or found["dotted"] or "docker.io", found["repository"]
    if host == "docker.io":
        host, repository = _DEFAULT_REGISTRY, repository if "/" in repository else f"library/{repository}"
    return Reference(host, repository, found["digest"] or found["tag"] or "latest")


def user_of(image: str) -> str:
    """Return the `USER@` that an image's name starts with, if any."""
    found = _REFERENCE.fullmatch(image)
    return (found and found["user"]) or ""


def images_of(topology: Topology) -> list[str]:
    """Return the images of a topology's Plan that are not files."""
    processes = topology.plan.steps if topology.plan else ()
    return sorted(
        {name for p in processes if p.container and not (name := str(p.container.image)).startswith(("/", "."))}
    )


def digest_of(reference: Reference, site: Site) -> str:
    """Return the digest that a reference now stands for, or "" if its registry does not say."""
    if reference.version.startswith("sha256:"):
        return reference.version
    return "" if site.environ.get(OFFLINE) else ask(reference).digest


def missing_images(topology: Topology) -> list[Diagnostic]:
    said = [] if topology.site.environ.get(OFFLINE) else list(_ask_about_each(topology))
    return [d for d in unsilenced(topology.loaded.source, said) if d in said]


def _ask_about_each(topology: Topology) -> Iterator[Diagnostic]:
    source = topology.loaded.source
    for image in images_of(topology):
        reference = parse_reference(image)
        answer = ask(reference).status if reference else 200
        if reference and answer == 404:
            message = (
                f"the image {image} does not exist: {reference.host} has no {reference.repository}:{reference.version}"
            )
            fix = "use a tag that the registry has, or a .sqsh file that was imported earlier"
            yield source.error("missing-image", key_of(topology, image), message, fix)
        elif answer != 200:
            otherwise = f"answered {answer}" if answer else "cannot be reached"
            reason = "wants a login" if answer in (401, 403) else otherwise
            message = f"pdctl could not check that the image {image} exists: its registry {reason}"
            yield source.note("missing-image", key_of(topology, image), message, f"set {OFFLINE}=1 to skip this")


@cache
def ask(reference: Reference) -> ManifestReply:
    try:
        first = _head(reference.url, {})
        terms = dict(re.findall(r'(\w+)="([^"]*)"', first.challenge))
        realm = terms.pop("realm", "")
        if first.status != 401 or not realm.startswith(("https://", reference.url.partition("/v2/")[0] + "/")):
            return first
        # Public images need a token too, which anyone may have.
        query = urllib.parse.urlencode({"scope": f"repository:{reference.repository}:pull", **terms})
        with opener(realm).open(f"{realm}{'&' if '?' in realm else '?'}{query}", timeout=_SECONDS) as answer:
            granted = json.loads(answer.read(1 << 20))
        return _head(reference.url, {"Authorization": f"Bearer {granted.get('token') or granted['access_token']}"})
    except urllib.error.HTTPError:
        return ManifestReply(401)
    except (OSError, http.client.HTTPException, ValueError, KeyError, AttributeError):
        return ManifestReply(0)


def opener(url: str) -> urllib.request.OpenerDirector:
    """Use the environment's proxy, except for a server on this machine, which a proxy could not reach."""
    is_loopback = re.fullmatch(_LOOPBACK, urllib.parse.urlsplit(url).netloc)
    return urllib.request.build_opener(urllib.request.ProxyHandler({} if is_loopback else None))


def _head(url: str, headers: dict[str, str]) -> ManifestReply:
    request = urllib.request.Request(url, headers={"Accept": _MANIFESTS, **headers}, method="HEAD")
    try:
        with opener(url).open(request, timeout=_SECONDS) as answer:
            digest = answer.headers.get("Docker-Content-Digest", "")
            return ManifestReply(answer.status, digest if re.fullmatch("sha256:[0-9a-f]{64}", digest) else "")
    except urllib.error.HTTPError as error:
        with error:
            return ManifestReply(error.code, challenge=error.headers.get("WWW-Authenticate", ""))


def key_of(topology: Topology, image: str) -> Path:
    """Return the key of the recipe that names an image."""
    named = images_named(topology.build.recipe)
    return next((path for path, name in named.items() if topology.site.image(name) == image), ("model", "container"))
