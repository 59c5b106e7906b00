"""Survey this machine, nodes of a partition or a copy of sysfs, as a job's first step would.

It shows the RDMA devices and GID index that pdctl would choose, the GPUs, and what is wrong, with the fix. Whether a
problem stops a job depends on what the job needs, so the exit status is 0 unless --strict is given.

examples:
  pdctl doctor
  pdctl doctor --nodes 4 --partition gb300 --container /images/sglang.sqsh
  pdctl doctor --nodes 18 --container /images/sglang.sqsh --links
  pdctl doctor --nodes 4 --write srtslurm.yaml
  pdctl doctor --sysfs saved/sys
"""

import argparse
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from launcher.cli import options
from launcher.cli.output import Output, printable
from launcher.cli.saving import create
from launcher.diagnostics import refusal, writing
from launcher.plan import Needs, Rails
from launcher.recipe.cluster import Site
from launcher.runtime.survey import sysfs, verify
from launcher.runtime.survey.facts import address_problems, agreed, between_nodes
from launcher.runtime.survey.gpus import domain_of, granted
from launcher.runtime.survey.node import interface_of, survey
from launcher.runtime.survey.problems import Problem, table
from launcher.runtime.survey.rdma import Node, RdmaChoice, bonds_under, choose
from launcher.runtime.survey.seating import imex_problems
from launcher.sizes import MIB, format_size
from launcher.submit.doctor import Surveyed, cluster_file, survey_partition
from launcher.values import replace


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--sysfs", metavar="DIR", help="read a copy of /sys; this covers RDMA alone")
    parser.add_argument("-N", "--nodes", type=options.positive, metavar="N", help="survey N nodes through Slurm")
    parser.add_argument("-w", "--nodelist", metavar="NODES", help="survey these nodes through Slurm")
    parser.add_argument("-p", "--partition", help="the partition (default: the cluster file's, or Slurm's)")
    parser.add_argument("-A", "--account", help="the account (default: the cluster file's, or Slurm's)")
    parser.add_argument("--container", metavar="IMAGE", help="survey the nodes inside this image, or alias of one")
    parser.add_argument("--links", action="store_true", help="move bytes between the nodes over every rail")
    parser.add_argument("--write", metavar="FILE", help="write a first cluster file, which must not exist yet")
    parser.add_argument("--strict", action="store_true", help="exit with 1 if there is any problem")
    options.add_site(parser)


def run(args: argparse.Namespace, out: Output) -> int:
    site = options.site_of(args)
    if args.write and os.path.lexists(args.write):
        raise refusal("exists", f"{args.write} exists already", "name a new file, and copy over what you want")
    surveys, transfers, of_links = _surveys(args, site, out)
    rails = agreed(site.cluster.fabric.rails if site.cluster.fabric else Rails(), surveys)
    choices = {found["node"]: choose(found, rails) for found in surveys}
    problems = [replace(p, node=found["node"]) for found in surveys for p in _problems(found, site, rails)]
    problems += [*between_nodes(choices, vital=True), *imex_problems([s for s in surveys if domain_of(s)]), *of_links]
    for found in surveys:
        choice, own = choices[found["node"]], [p for p in problems if p.node in ("", found["node"])]
        chosen = {"node": found["node"], "devices": choice.devices, "gid_index": choice.gid_index}
        wrong = {"problems": [p.message for p in own], "fixes": [{"kind": p.kind, "fix": p.fix} for p in own]}
        moved = {"transfers": [t for t in transfers if found["node"] in (t["from"], t["to"])]} if args.links else {}
        out.object({**chosen, **wrong, **moved, "links": [asdict(link) for link in choice.links], "survey": found})
    if not out.as_json:
        _show(out, surveys, choices, site)
        _show_transfers(out, transfers)
        out.say("\n".join(["", *map(printable, table(problems))]) if problems else "\nNo problems.")
    if args.write:
        _write(args, site, surveys, rails)
        out.say(f"Wrote {args.write}")
    return int(bool(args.strict and problems))


def _surveys(args: argparse.Namespace, site: Site, out: Output) -> Surveyed:
    asked = {key: getattr(args, key) for key in ("nodes", "nodelist", "partition", "account") if getattr(args, key)}
    if args.sysfs is not None:
        if asked or args.container or args.links:
            args.parser.error("--sysfs reads a folder here, and takes none of Slurm's options")
        if not os.path.isdir(args.sysfs):
            raise refusal("doctor", f"{args.sysfs} is not a folder", "name the folder that holds class/infiniband")
        return Surveyed([{"node": os.path.basename(os.path.abspath(args.sysfs)), **sysfs.scan(args.sysfs)}])
    if args.links and not args.nodelist and asked.setdefault("nodes", 2) < 2:
        args.parser.error("--links needs two nodes or more")
    if not (asked or args.container):
        return Surveyed([survey({"mask_variable": site.cluster.visible_devices_env, "resolve": False})])
    image = args.container and site.image(args.container)
    out.say("Asking Slurm for the nodes; this waits in the queue like any job.")
    image = site.absolute(image) if image and os.path.isfile(image) else image
    return survey_partition(site, {key: str(value) for key, value in asked.items()}, image, args.links, out.say)


def _problems(found: Node, site: Site, rails: Rails) -> Iterator[Problem]:
    yield from choose(found, rails).problems
    if "addresses" in found:
        yield from address_problems(found, site.cluster.network_interface)
        yield from verify.memlock(Needs((), rdma="wanted"), rails, found)
        if found["gpus"] is not None:
            yield from verify.gpus(range(site.cluster.gpus_per_node or len(granted(found)) or 1), found)


def _show(out: Output, surveys: Sequence[Node], choices: dict[str, RdmaChoice], site: Site) -> None:
    whole = [found for found in surveys if "addresses" in found]
    domains = list(dict.fromkeys(filter(None, map(domain_of, whole))))
    if whole:
        headings = ("node", "address", "GPUs", "NVLink domain", "IMEX", "peermem", "memlock", "free memory>", "NUMA>")
        out.table(headings, (_node_row(found, site, domains) for found in whole))
    rows = []
    for found in surveys:
        for link in choices[found["node"]].links:
            bonds = [f"{b} ({'+'.join(found['net'][b]['bond']['members'])})" for b in bonds_under(found, link.netdev)]
            on = " on ".join([*([link.netdev] if link.netdev not in bonds_under(found, link.netdev) else []), *bonds])
            values = (link.gid_index, link.address, on, link.mtu, found["rdma"][link.device]["numa"])
            layer = "RoCE" if link.layer == "Ethernet" else link.layer
            rate = f"{link.gbps:g}" if link.gbps else "-"
            port = f"{link.device}:{link.port}"
            rows.append((found["node"], port, layer, rate, *("-" if v in (None, "") else v for v in values)))
    if rows:
        if whole:
            out.say()
        out.table(("node", "RDMA port", "link", "Gb/s a link>", "GID>", "address", "interface", "MTU>", "NUMA>"), rows)


def _show_transfers(out: Output, transfers: Sequence[Mapping[str, Any]]) -> None:
    def row(one: Mapping[str, Any]) -> Sequence[object]:
        speed = f"{format_size(one['bytes_per_second'])}/s" if one["bytes_per_second"] else "arrived"
        outcome = f"failed: {one['failure']}" if one["failure"] else speed
        return one["from"], one["from_device"] or "TCP", one["to"], one["to_device"] or "TCP", outcome

    if transfers:
        out.say()
        out.table(("from", "over", "to", "over", "outcome"), map(row, transfers))


def _node_row(found: Node, site: Site, domains: list[str]) -> Sequence[object]:
    interface, devices = interface_of(found, site.cluster.network_interface), granted(found)
    used = sum(device["used_mib"] or 0 for device in devices) * MIB
    return (
        found["node"],
        f"{found['addresses'][interface]} ({interface})" if interface else "-",
        f"{len(devices)} x {devices[0]['name']}, {format_size(used)} used" if devices else "-",
        f"#{domains.index(domain_of(found)) + 1}" if domain_of(found) else "-",
        "yes" if found["imex"]["channel"] else "no",
        "yes" if found["peermem"] else "no",
        "unlimited" if found["memlock"] is None else format_size(found["memlock"]),
        format_size(found["memory"]["available"] or 0),
        sum(bool(node["cpus"]) for node in found["numa"].values()) or "-",
    )


def _write(args: argparse.Namespace, site: Site, surveys: Sequence[Node], rails: Rails) -> None:
    cluster = site.cluster
    partition, account = args.partition or cluster.default_partition, args.account or cluster.default_account
    with writing(args.write, "give --write a file in a folder that you can write to"):
        create(args.write, cluster_file(surveys, rails, partition, account).encode())
