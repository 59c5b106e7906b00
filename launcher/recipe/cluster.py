"""The cluster file (srtctl's `srtslurm.yaml`), and the Site: what planning may know of the place it runs in."""

import os
import re
from collections.abc import Mapping
from dataclasses import field
from typing import Annotated, Any

from msgspec import Meta

from launcher.diagnostics import Refusal, refusal
from launcher.hardware import RACK_NODES
from launcher.plan import Rails
from launcher.recipe import yamlfile
from launcher.recipe.document import Map
from launcher.recipe.fetched import Fetched, read_fetched
from launcher.recipe.schema import Block, Free, GpusPerNode, HealthCheck, HostSetup, Name, Options
from launcher.recipe.source import Source
from launcher.recipe.validate import validate
from launcher.secrets import find_secrets
from launcher.sizes import GIB, parse_size
from launcher.values import Value

CLUSTER_FILE = "srtslurm.yaml"
#: The image that stands for running on the host, and the model that pdctl writes itself.
NO_CONTAINER = "none"
_IMAGE_SUFFIXES = (".sqsh", ".sqfs", ".squashfs")
TINY_MODEL = "builtin:tiny"


class Fabric(Block, frozen=True):
    """The site's RDMA fabric. What is left out is chosen on each node."""

    devices: list[str] | str = []
    gid_index: Annotated[int, Meta(ge=0, le=255)] | None = None
    traffic_class: Annotated[int, Meta(ge=0, le=255)] | None = None
    subnet: str = ""
    netdevs: str = ""

    @property
    def rails(self) -> Rails:
        written = self.devices if isinstance(self.devices, str) else ",".join(self.devices)
        devices = tuple(dict.fromkeys(written.replace(",", " ").split()))
        return Rails(devices, self.gid_index, self.traffic_class, self.subnet, self.netdevs)


class Cluster(Block, frozen=True):
    #: The version of this format.
    schema: Annotated[int, Meta(ge=1, le=1)] = 1
    cluster: str | None = None
    default_account: str | None = None
    default_partition: str | None = None
    default_time_limit: str | None = None
    default_gpu_type: str | None = None
    gpus_per_node: GpusPerNode | None = None
    default_sbatch_directives: Options = {}
    default_health_check: HealthCheck | None = None
    default_host_setup: HostSetup | None = None
    default_mounts: dict[str, str] = {}
    default_bash_preamble: str | None = None
    model_paths: dict[str, Name] = {}
    containers: dict[str, Name] = {}
    network_interface: str = ""
    visible_devices_env: Annotated[str, Meta(pattern=r"^[A-Za-z_]\w*$", description="a variable name")] = (
        "CUDA_VISIBLE_DEVICES"
    )
    use_gpus_per_node_directive: bool = True
    use_segment_sbatch_directive: bool = True
    use_exclusive_sbatch_directive: bool = False
    use_het_jobs: bool = False
    nginx_raise_ulimit: bool = False
    srtctl_root: str | None = None
    output_dir: str | None = None
    preflight: bool = True
    git_http_version: str | None = None
    reporting: Free = {}
    telemetry: Any = None
    cloud: Any = None
    default_gpu_exporter: Any = None
    default_reuse_container: bool = False
    release_nodes_before_postprocess: bool = False
    launcher: str = "slurm"
    docker_args: Any = None
    docker_gpus: Any = None
    # pdctl's own
    cache_dir: Name | None = None
    fabric: Fabric | None = None
    host_memory: str | None = None
    node_local_paths: list[str] = []
    python: Name = "python3"
    rack_nodes: Annotated[int, Meta(ge=1, le=1024)] = RACK_NODES
    survey_tolerates: list[str] = []


class Site(Value):
    """Everything outside the recipe that a Plan depends on. With it, compiling is a pure function."""

    cluster: Cluster = field(default_factory=Cluster)
    #: The cluster file, if there is one.
    source: Source | None = None
    environ: Mapping[str, str] = field(default_factory=dict)
    cwd: str = "/"
    #: The folder that holds `configs/`, and the one that gets each job's output directory.
    root: str = "/"
    output_root: str = "/outputs"
    #: The servers' programs that `configs/` holds.
    programs: frozenset[str] = frozenset()
    #: What `pdctl fetch` has imported and downloaded.
    fetched: Fetched = field(default_factory=Fetched)

    @property
    def configs(self) -> str:
        return os.path.join(self.root, "configs")

    @property
    def secrets(self) -> tuple[str, ...]:
        """Those of the cluster file."""
        return self.source.secrets if self.source else ()

    def expand(self, text: str) -> str:
        """Expand `$VAR` and a leading `~`. A variable that is not set stays as written."""
        if (text == "~" or text.startswith("~/")) and "HOME" in self.environ:
            text = self.environ["HOME"] + text[1:]
        return re.sub(r"\$(\w+)|\$\{(\w+)\}", lambda m: self.environ.get(m[1] or m[2], m[0]), text)

    def absolute(self, path: str) -> str:
        return os.path.normpath(os.path.join(self.cwd, self.expand(path)))

    def image(self, name: str) -> str | None:
        """Return the image that a recipe's name or alias stands for, as pyxis takes it. None runs on the host."""
        image = self.expand(self.cluster.containers.get(name, name))
        if image.lower() == NO_CONTAINER:
            return None
        # pyxis takes a name for a registry's unless it starts with a dot or a slash.
        is_file = image.endswith(_IMAGE_SUFFIXES) and "://" not in image and not image.startswith(("/", "$"))
        return self.absolute(image) if is_file or image.startswith(("./", "../")) else image

    def model(self, name: str) -> str:
        """Return the model that a recipe's path or alias stands for: an absolute path, `hf:NAME` or TINY_MODEL."""
        model = self.expand(self.cluster.model_paths.get(name, name))
        return model if model == TINY_MODEL or model.startswith("hf:") else self.absolute(model)


def load_site(cluster_file: str | None = None, output: str | None = None) -> Site:
    """Read the cluster file (the one given, else the one found) and this process's surroundings. Raises Refusal."""
    name = cluster_file or os.environ.get("SRTSLURM_CONFIG") or _find()
    cluster, source = load_cluster(name) if name else (Cluster(), None)
    bare = Site(cluster, source, dict(os.environ), os.getcwd())
    root = bare.absolute(cluster.srtctl_root or os.path.dirname(name or ""))
    if not cluster.srtctl_root and (cluster_file or os.environ.get("SRTSLURM_CONFIG")):
        root = bare.cwd  # A file named by its path may be the site's own, in a folder that users cannot write to.
    outputs = bare.absolute(output or cluster.output_dir or os.path.join(root, "outputs"))
    return _with_folders(bare, root, outputs)


def earlier_site(cluster_file: str | None, environ: Mapping[str, str], cwd: str, root: str, outputs: str) -> Site:
    """Return the surroundings of an earlier command, with the cluster file as it is now. Raises Refusal."""
    cluster, source = load_cluster(cluster_file) if cluster_file else (Cluster(), None)
    return _with_folders(Site(cluster, source, dict(environ), cwd), root, outputs)


def _with_folders(bare: Site, root: str, outputs: str) -> Site:
    """Return a Site with its folders, and with what they hold."""
    cluster, source = bare.cluster, bare.source
    programs = frozenset(p for p in ("etcd", "nats-server") if os.path.isfile(os.path.join(root, "configs", p)))
    fetched = read_fetched(bare.absolute(os.path.join(root, bare.expand(cluster.cache_dir or "fetched"))))
    return Site(cluster, source, bare.environ, bare.cwd, root, outputs, programs, fetched)


def load_cluster(name: str) -> tuple[Cluster, Source]:
    file = yamlfile.read(name)
    root = Map() if file.root is None else file.root
    if not isinstance(root, Map):
        message = "the cluster file is not a mapping of keys to values"
        raise refusal("bad-value", message, "write `key: value` lines", name, 1)
    source = Source(name, file.text, root, secrets=find_secrets(root))
    for twice in file.duplicates:
        if twice.differs:
            message = f"{twice.key} is set twice, on lines {twice.first_line} and {twice.line}"
            fix = f"remove one of the two {twice.key} lines"
            raise source.refused("duplicate-key", twice.line, message, fix)
    cluster = validate(Cluster, source)
    if cluster.host_memory is not None and (parse_size(cluster.host_memory) or 0) < GIB:
        message = f"host_memory must be a size of at least 1 GiB, but is {cluster.host_memory!r}"
        fix = "write the size with a unit, as in 860160MiB"
        raise source.refused("bad-value", ("host_memory",), message, fix)
    if re.search("[,:\0]", cluster.cache_dir or ""):
        message = f"cache_dir {cluster.cache_dir!r} cannot be mounted: pyxis splits mounts at commas and colons"
        raise source.refused("bad-value", ("cache_dir",), message, "use a path without them, or a link to it")
    _check_fabric(cluster, source)
    return cluster, source


def _check_fabric(cluster: Cluster, source: Source) -> None:
    def refuse(where: tuple[str | int, ...], message: str, fix: str) -> Refusal:
        return source.refused("bad-value", where, message, fix)

    rails = (cluster.fabric or Fabric()).rails
    for device in rails.devices:
        if not re.fullmatch(r"[\w.-]+(:[0-9]{1,3})?", device):
            fix = "write names from /sys/class/infiniband, as in [mlx5_0, mlx5_1]"
            raise refuse(("fabric", "devices"), f"fabric.devices has {device!r}, which is not an RDMA device name", fix)
    import ipaddress

    try:
        ipaddress.ip_network(rails.subnet or "::/0", strict=False)
    except ValueError:
        message = f"fabric.subnet is {rails.subnet!r}, which is not a network"
        fix = "write an address and a prefix length, as in 10.1.0.0/16"
        raise refuse(("fabric", "subnet"), message, fix) from None


def _find() -> str | None:
    places = (os.path.join(*[os.pardir] * up, CLUSTER_FILE) for up in range(3))
    return next(filter(os.path.isfile, places), None)
