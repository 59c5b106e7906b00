"""Put etcd and NATS, built for the compute nodes, into configs/. Each archive must have its release's published sum.

examples:
  pdctl setup --arch aarch64
  pdctl setup --arch aarch64 --list            # the files to bring to a closed site
  pdctl setup --arch aarch64 --from downloads/
  pdctl setup --srtctl .venv/bin               # answer to the name srtctl too
"""

import argparse
import os
import shlex
import sys
from pathlib import Path

from launcher.cli.output import Output
from launcher.cli.saving import save
from launcher.compiler.setup.containers import wheelhouse
from launcher.diagnostics import refusal
from launcher.recipe.cluster import load_site
from launcher.submit.fetch.binaries import ARCHITECTURES, RELEASES, SUMS, program_of, stage_dynamo

_SHIM = "#!/bin/sh\n# pdctl, under the name that harnesses call.\n"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--arch", choices=list(ARCHITECTURES), help="the compute nodes' architecture")
    parser.add_argument("--from", dest="origin", metavar="DIR|URL", help="a folder with the files, or a GitHub mirror")
    parser.add_argument("--list", action="store_true", help="only print the addresses of the files")
    parser.add_argument("--dynamo", metavar="VERSION", help="also stage this release's wheels in wheelhouse/dynamo/")
    parser.add_argument("--srtctl", metavar="DIR", help="write a command named srtctl, which runs pdctl, into DIR")
    parser.add_argument("--cluster", metavar="FILE", help="the cluster file, whose srtctl_root holds configs/")


def run(args: argparse.Namespace, out: Output) -> int:
    if not args.arch and (not args.srtctl or args.list or args.dynamo or args.origin):
        args.parser.error("--arch is required: the compute nodes' architecture, which need not be this machine's")
    if args.list:
        for url in (release.url(name) for release in RELEASES for name in (release.archive(args.arch), SUMS)):
            out.object({"url": url})
            out.say(url)
        return 0
    if args.arch:
        site = load_site(args.cluster)
        # Both are verified before either is written.
        programs = [(release, program_of(release, args.arch, args.origin)) for release in RELEASES]
        if args.dynamo:
            stage_dynamo(args.dynamo, args.arch, args.origin, wheelhouse(site))
            out.say(f"Dynamo {args.dynamo} for {args.arch} is in {wheelhouse(site)}")
        for release, program in programs:
            path = os.path.join(site.configs, release.program)
            save(path, program, 0o777)
            out.object({"program": release.program, "version": release.version, "arch": args.arch, "path": path})
            out.say(f"{release.program} {release.version} for {args.arch} is {path}")
    if args.srtctl:
        shim = _write_shim(Path(args.srtctl, "srtctl"))
        out.object({"program": "srtctl", "path": str(shim)})
        out.say(f"{shim} runs pdctl")
    return 0


def _write_shim(path: Path) -> Path:
    if os.path.lexists(path) and not (os.access(path, os.R_OK) and path.is_file() and _is_shim(path)):
        fix = "uninstall srtctl, or give --srtctl a folder that comes earlier on PATH"
        raise refusal("output", f"{path} already exists, and pdctl did not write it", fix)
    command = f'exec {shlex.quote(os.path.abspath(sys.argv[0]))} "$@"\n'
    if not os.access(sys.argv[0], os.X_OK):
        command = f'exec {shlex.quote(sys.executable)} -m launcher "$@"\n'
    save(path, os.fsencode(_SHIM + command), 0o777)
    return path


def _is_shim(path: Path) -> bool:
    return path.read_bytes().startswith(_SHIM.encode())
