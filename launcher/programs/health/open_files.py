"""Compares a node's hard limit of open files, which no job can raise, with what a server there will need."""

import argparse
import resource

from launcher.step_io import fail, report


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="open_files")
    parser.add_argument("server")
    parser.add_argument("--requests", type=int, required=True, help="how many it will hold at once")
    parser.add_argument("--least", type=int, required=True, help="it cannot do so with fewer files")
    parser.add_argument("--likely", type=int, required=True)
    args = parser.parse_args(argv)
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if hard == resource.RLIM_INFINITY or hard >= args.likely:
        return 0
    message = f"{args.server} needs up to {args.likely:,} open files for {args.requests:,} requests at once, "
    message += f"and its node's hard limit is {hard:,}"
    fix = "lower the concurrency, spread it over more routers (frontend.enable_multiple_frontends), "
    fix += "or ask the site to raise LimitNOFILE for slurmd"
    if hard < args.least:
        return fail(message, kind="open_files_limit", fix=fix)
    report("warning", f"{message}; if requests fail, {fix}")
    return 0
