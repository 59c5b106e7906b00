"""Slurm, pyxis and enroot."""

from launcher.runtime.diagnose.signature import Signature

_ROOM = "free space where enroot unpacks images on that node (ENROOT_DATA_PATH), or exclude the node"
_CONTAINER = (
    "container_start_failed",
    "the container could not be started",
    "check the image's name and the mounts' paths, and that enroot's data directory has room on that node",
)
_CONTAINER_ADVICE = (
    (
        r"--container-image is not set",
        "a named container is only on the node and in the job that made it: give container-image beside container-name",
    ),
    (r"No space left on device", _ROOM),
    (r"Disk quota exceeded", _ROOM),
    (r"returned error code: 40[13]", "check the image's name, and put a login in enroot's .credentials file"),
    (r"returned error code: 404", "check the image's name and tag"),
    (r"returned error code: 429", "the registry limits pulls: import the image once, with pdctl fetch"),
    (r"source path does not exist", "create the mount's source on that node, or remove the mount"),
    (r"failed to mount: ", "create the mount's source on that node, or remove the mount"),
    (r"nvidia-container-cli", "the image and the node's driver do not fit: run nvidia-smi on that node"),
    (r"option '--container-", "this cluster has no pyxis: set model.container to none, or ask the site for it"),
)

SIGNATURES = (
    Signature(
        *_CONTAINER,
        patterns=(
            r"pyxis: (?:couldn't|failed to) start container",
            r"pyxis: container (?:start failed|start error|exited too soon)",
            r"pyxis: failed to (?:import|create)",
            r"spank_pyxis\.so: (?:task_init|user_init|init)\w*\(\) failed",
            r"error: pyxis: (?:error: |--container-|both --|mount (?:source|target)|importer |a previous task)",
            r"error: fake-pyxis: ",
            r"enroot-\w+: failed to",
            r"\[ERROR\] URL \S+ returned error code",
            r"Invalid image (?:format|reference): ",
            r"Could not acquire rootfs lock",
            r"/enroot/hooks\.d/\S+ exited with return code",
            r"unrecognized option '--container-",
            r"nvidia-container-cli: .*error",
        ),
        advice=_CONTAINER_ADVICE,
        may_be_effect=True,
    ),
    # pyxis quotes what enroot said, after a start or a removal. Whatever that names, the fix is the container's.
    Signature(
        *_CONTAINER,
        patterns=(r"error: pyxis:     \S", r"error: pyxis: (?:couldn't|could not|unable to) (?!wait|rewind|send)"),
        advice=_CONTAINER_ADVICE,
        may_be_effect=True,
        only_at_start=True,
    ),
    Signature(
        "slurm_segment",
        "Slurm cannot place the job in segments of that size",
        "use a segment of at most 18 that divides the node count, or set use_segment_sbatch_directive: false",
        (
            r"Requested topology configuration is not available",
            r"unrecognized option '--segment",
            r"\berror: .*\bsegment(?:_size)?\b.*"
            r"(?:does not fit|divisible|exceeds|larger than|greater than|not supported|invalid)",
            r"Invalid .*--segment",
        ),
        general=True,
    ),
    Signature(
        "slurm_step_refused",
        "srun refused to start the step",
        "correct or remove the option in srun_options that the evidence names; "
        "pdctl dry-run --commands shows the whole command",
        (
            r"srun[.\w]*: (?:unrecognized|invalid) option",
            r"srun[.\w]*: option .*(?:requires an|doesn't allow an|is ambiguous)",
            r"srun[.\w]*: (?:error|fatal): (?:unrecognized|invalid|bad value|failed to parse|--[a-z])",
            r"srun[.\w]*: (?:error|fatal): .*mutually exclusive",
            r"srun[.\w]*: error: Unable to (?:create (?:job )?step|allocate resources)",
            r"srun[.\w]*: error: (?:Task launch for \S+ failed|Application launch failed|Only allocated \d+ nodes)",
            r"CPU binding outside of job step allocation",
            r"Unable to satisfy cpu bind request",
        ),
        advice=(
            (
                r"Unable to create (?:job )?step",
                "the step asks for more than the job has, or for other nodes: "
                "compare srun_options with sbatch_directives",
            ),
        ),
        general=True,
    ),
    Signature(
        "time_limit",
        "the job reached its time limit",
        "raise slurm.time_limit",
        lasting=(r"CANCELLED AT \S+ DUE TO TIME LIMIT",),
    ),
    Signature(
        "node_lost",
        "Slurm lost one of the job's nodes",
        "submit the job again, and tell the site which node it was",
        lasting=(r"CANCELLED AT \S+ DUE TO NODE FAILURE", r"error: Node failure on"),
    ),
    Signature(
        "preempted",
        "Slurm gave the job's nodes to another job",
        "submit the job again, or use a partition that does not preempt",
        lasting=(r"CANCELLED AT \S+ DUE TO PREEMPTION",),
    ),
)
