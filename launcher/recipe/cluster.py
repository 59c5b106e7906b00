"""The cluster file (srtctl's `srtslurm.yaml`), and the Site: what planning may know of the place it runs in.

The `#:` comment above each key is its meaning for users: `pdctl schema` and `make reference` read it from this file.
"""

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

    #: The RDMA devices to use, such as `[mlx5_bond_0, mlx5_bond_1]`. Every node that needs RDMA must have them all.
    #: Default: chosen on each node.
    devices: list[str] | str = []
    #: One GID index for all RoCE nodes, which the survey verifies on each. Default: chosen on each node.
    gid_index: Annotated[int, Meta(ge=0, le=255)] | None = None
    #: The traffic class for Mooncake, NCCL and UCX.
    traffic_class: Annotated[int, Meta(ge=0, le=255)] | None = None
    #: If a device has several addresses, use one in this network, such as `10.2.0.0/16`.
    subnet: str = ""
    #: If a device has several addresses, use one on an interface that matches this pattern, such as `"bond*.100"`.
    netdevs: str = ""

    @property
    def rails(self) -> Rails:
        written = self.devices if isinstance(self.devices, str) else ",".join(self.devices)
        devices = tuple(dict.fromkeys(written.replace(",", " ").split()))
        return Rails(devices, self.gid_index, self.traffic_class, self.subnet, self.netdevs)


class Cluster(Block, frozen=True):
    #: The version of this format.
    schema: Annotated[int, Meta(ge=1, le=1)] = 1
    #: The cluster's name. Jobs record it, and `pdctl export` makes InferenceX's runner label from it.
    cluster: str | None = None
    #: The account, if a recipe names none. Default: `$SLURM_ACCOUNT`, or else Slurm's own.
    default_account: str | None = None
    #: The partition, if a recipe names none. Default: `$SLURM_PARTITION`, or else Slurm's own.
    default_partition: str | None = None
    #: The time limit, if a recipe gives none. Default: one hour.
    default_time_limit: str | None = None
    #: The type of GPU, if a recipe has no `resources.gpu_type`.
    default_gpu_type: str | None = None
    #: The GPUs of each node, if a recipe does not say. Default: 4.
    gpus_per_node: GpusPerNode | None = None
    #: Options of `sbatch` for every job. A recipe's `sbatch_directives` override them key by key. Here, `cpus-per-task`
    #: means the CPUs of a whole node, and is divided among its tasks: TensorRT-LLM has one for each GPU.
    default_sbatch_directives: Options = {}
    #: Used if a recipe has no `health_check`. The two are not merged.
    default_health_check: HealthCheck | None = None
    #: Used if a recipe has no `host_setup`. The two are not merged.
    default_host_setup: HostSetup | None = None
    #: Mounts for every step, as `host path: container path`.
    default_mounts: dict[str, str] = {}
    #: Shell text that runs first in every step.
    default_bash_preamble: str | None = None
    #: Aliases for models, as `name: path`.
    model_paths: dict[str, Name] = {}
    #: Aliases for images, as `name: image`.
    containers: dict[str, Name] = {}
    #: The interface whose address a node's processes use. Default: the one that the node's name resolves to.
    network_interface: str = ""
    #: The variable that limits a process to its GPUs.
    visible_devices_env: Annotated[str, Meta(pattern=r"^[A-Za-z_]\w*$", description="a variable name")] = (
        "CUDA_VISIBLE_DEVICES"
    )
    #: Submit jobs with `--gpus-per-node`.
    use_gpus_per_node_directive: bool = True
    #: Submit jobs with a `--segment` that keeps each worker within one rack.
    use_segment_sbatch_directive: bool = True
    #: Submit jobs with `--exclusive`.
    use_exclusive_sbatch_directive: bool = False
    #: The default for a recipe's `resources.het_jobs`.
    use_het_jobs: bool = False
    #: The default for a recipe's `frontend.nginx_raise_ulimit`.
    nginx_raise_ulimit: bool = False
    #: The folder that holds `outputs/` and `configs/`. Containers see the latter as `/configs`. Default: the folder in
    #: which pdctl found this file; if you named the file or there is none, the working directory.
    srtctl_root: str | None = None
    #: The folder of the jobs' output directories. `-o` overrides it. Default: `<srtctl_root>/outputs`.
    output_dir: str | None = None
    #: Whether `pdctl launch` checks that the model, images and mounts exist.
    preflight: bool = True
    #: Git's `http.version`, such as `HTTP/1.1`, for fetching Dynamo's source.
    git_http_version: str | None = None
    #: Not implemented.
    reporting: Free = {}
    #: Not implemented. Use a recipe's `telemetry`.
    telemetry: Any = None
    #: Not implemented.
    cloud: Any = None
    #: Not implemented.
    default_gpu_exporter: Any = None
    #: Not implemented.
    default_reuse_container: bool = False
    #: Not implemented.
    release_nodes_before_postprocess: bool = False
    #: Any value but `slurm` gets a warning. To run without Slurm, use `--local`.
    launcher: str = "slurm"
    #: Not implemented.
    docker_args: Any = None
    #: Not implemented.
    docker_gpus: Any = None
    # pdctl's own
    #: Where `pdctl fetch` keeps images and models. Its path cannot have a comma or colon. Default:
    #: `<srtctl_root>/fetched`.
    cache_dir: Name | None = None
    #: The RDMA network. With this block, even an empty one, workers and stores are told their node's devices, GID
    #: index, address and interface, and a job fails if Mooncake's KV transfer falls back to TCP.
    fabric: Fabric | None = None
    #: How much of a node's memory jobs can use, at least 1 GiB. Units are powers of 1024. Default on GB200 and GB300:
    #: `860160MiB`.
    host_memory: str | None = None
    #: Folders that exist only on the compute nodes, so that `pdctl launch` does not look for them on the login node.
    node_local_paths: list[str] = []
    #: The Python, 3.9 or newer, that runs pdctl's own programs on the nodes. By default a node tries each `python3` on
    #: `PATH` and in `/usr/bin` and `/usr/local/bin`, then `python3.14` down to `python3.9`. If you set another name or
    #: a path, only that is tried.
    python: Name = "python3"
    #: The nodes of one NVLink domain. `--segment` and the checks of NVLink go by it.
    rack_nodes: Annotated[int, Meta(ge=1, le=1024)] = RACK_NODES
    #: Kinds of problem, such as `gpu_busy`, that give a warning instead of stopping the job.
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
