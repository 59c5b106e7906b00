"""What a node runs out of or refuses: host memory, files and disks. Any program may pass on these system errors."""

from launcher.runtime.diagnose.signature import Signature

_SHARED_MEMORY = "make room in the node's /dev/shm, and let the container mount it"

CGROUP_KILL = Signature(
    "host_memory_exhausted",
    "a process was killed because the job's cgroup had no memory left",
    'raise sbatch_directives.mem, where "0" asks for all that the node has; if the job has that already, lower '
    "hicache-size (it is per rank) or the Mooncake segments",
    lasting=(
        r"Detected \d+ oom.kill event",
        r"tasks? \S+ Out Of Memory",
        r"Memory cgroup out of memory: Killed process",
        r"Exceeded (?:job|step) memory limit",
    ),
)

SIGNATURES = (
    Signature(
        "host_memory_exhausted",
        "the node ran out of host memory",
        'lower hicache-size (it is per rank) or the Mooncake segments; and set sbatch_directives.mem: "0"',
        patterns=(
            r"Not enough host memory (?!for request)",
            r"host memory exhausted",
            r"DefaultCPUAllocator: (?:can't allocate|not enough) memory",
            r"std::bad_alloc",
            r"\bMemoryError\b",
            r"\[Errno 12\] Cannot allocate memory",
            r"mmap.* failed.*Cannot allocate memory",
            r"unable to mmap .*Cannot allocate memory",
            r"Failed to allocate segment memory",
            r"cudaHost(?:Register|Alloc).*(?:out of memory|cudaErrorMemoryAllocation)",
            r"cudaMallocHost.*out of memory",
            r"Please check that /dev/shm",
            r"Error while creating shared memory segment",
        ),
        lasting=(r"(?<!cgroup )Out of memory: Killed process",),
        advice=(
            (r"mmap failed \(hugepage=yes", "reserve more huge pages on the node; or unset MC_STORE_USE_HUGEPAGE"),
            (r"check that /dev/shm", _SHARED_MEMORY),
            (r"creating shared memory segment", _SHARED_MEMORY),
        ),
    ),
    CGROUP_KILL,
    Signature(
        "open_files_limit",
        "the process reached its limit of open files",
        "run `ulimit -n` with a higher limit in default_bash_preamble, and if that is refused, "
        "ask the site to raise the hard limit; each connection takes a file",
        lasting=(
            r"Too many open files",
            r"\(os error 24\)",
            r"\bEMFILE\b",
            r"reached .*file-descriptor limit",
            r"worker_connections are not enough",
        ),
    ),
    Signature(
        "shared_cache_race",
        "several nodes write the same cache on a shared file system",
        "give each node its own cache: set SGLANG_CACHE_DIR, FLASHINFER_WORKSPACE_BASE, TRITON_CACHE_DIR "
        "or whichever names the path in the evidence to a local folder, such as one in /tmp",
        (
            r"Stale (?:NFS )?file handle",
            r"(?:FileNotFound|FileExists|OS)Error: \[Errno (?:2|16|17|26|39)\].*"
            r"[/._](?:triton|torchinductor\w*|inductor|flashinfer|deep_gemm|torch_compile_cache)/(?:cache|[\w.]+/cached_ops|tmp)",
            r"/cached_ops/.*(?:file too short|invalid ELF header|Text file busy)",
        ),
    ),
    Signature(
        "read_only_container",
        "the process cannot write where it needs to: the file system is read-only",
        "remove container-readonly from srun_options; or mount a writable folder at the path in the evidence; "
        "a launcher other than pdctl must give srun --container-writable",
        patterns=(r"Read-only file system",),
        symptoms=(r"Error adding model from discovery",),
    ),
    Signature(
        "disk_full",
        "a disk is full",
        "free space or quota where the job writes, or choose another output folder with -o",
        (r"No space left on device", r"Disk quota exceeded"),
        advice=((r"/dev/shm", _SHARED_MEMORY),),
    ),
)
