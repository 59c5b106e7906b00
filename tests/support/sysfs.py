"""Copies of sysfs, laid out as the kernel's mlx5 and bonding drivers do, and a stand-in for nvidia-smi."""

import ipaddress

from launcher.runtime.survey import sysfs

ZERO = "::"


def write(root, *parts):
    for files in parts:
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(f"{text}\n")
    (root / "class").mkdir(parents=True, exist_ok=True)
    return root


def _port(device, layer, up, port=1):
    base = f"class/infiniband/{device}/ports/{port}"
    return base, {
        f"{base}/state": "4: ACTIVE" if up else "1: DOWN",
        f"{base}/phys_state": "5: LinkUp" if up else "3: Disabled",
        f"{base}/link_layer": layer,
        f"{base}/rate": "200 Gb/sec (4X HDR)",
    }


def _gid(address):
    parsed = ipaddress.ip_address(address)
    number = int(parsed) | (0xFFFF << 32 if parsed.version == 4 else 0)
    return ":".join(f"{number >> shift & 0xFFFF:04x}" for shift in range(112, -1, -16))


def infiniband(device, up=True, port=1):
    base, files = _port(device, "InfiniBand", up, port)
    return files | {f"{base}/gids/0": _gid("fe80::1"), f"{base}/gids/1": _gid("fe80::")}


def roce(device, netdev, addresses=("fe80::1", "10.0.0.1"), up=True, mtu=9000):
    """Each address, or (address, its own interface), takes a v1 and a v2 slot. ZERO leaves two empty."""
    base, files = _port(device, "Ethernet", up)
    for position, entry in enumerate(addresses):
        address, owner = (entry, netdev) if isinstance(entry, str) else entry
        for index, kind in enumerate(("IB/RoCE v1", "RoCE v2"), 2 * position):
            files[f"{base}/gids/{index}"] = _gid(address)
            if address != ZERO:
                files |= {f"{base}/gid_attrs/types/{index}": kind, f"{base}/gid_attrs/ndevs/{index}": owner}
    return files | {f"class/net/{netdev}/operstate": "up", f"class/net/{netdev}/mtu": mtu}


def bond(name, down=(), mode="802.3ad 4", aggregated=None):
    members = [f"{name}m0", f"{name}m1"]
    files = {f"class/net/{name}/bonding/mode": mode, f"class/net/{name}/bonding/slaves": " ".join(members)}
    if mode.startswith("802.3ad"):
        files[f"class/net/{name}/bonding/ad_num_ports"] = aggregated or 2 - len(down)
    for index, member in enumerate(members):
        files[f"class/net/{member}/bonding_slave/mii_status"] = "down" if index in down else "up"
    return files


def vlan(name, lower):
    return {f"class/net/{name}/mtu": 9000, f"class/net/{name}/lower_{lower}/operstate": "up"}


def node(root, *parts, name="n1", **more):
    """Return the survey of a sound node with this sysfs, no GPUs, and whatever else `more` says."""
    return {
        "node": name,
        "addresses": {"lo": "127.0.0.1", "eth0": "192.0.2.1"},
        "resolves_to": [],
        "default_route": "eth0",
        **sysfs.scan(str(write(root / name, *parts))),
        "gpus": None,
        "granted_gpus": "",
        "imex": {"offered": False, "channel": True, "daemon": False},
        "memlock": None,
        "memory": {"total": 1 << 40, "available": 1 << 40, "limit": None},
        "busy_ports": {},
        "absent_paths": {},
        "absent_programs": [],
        "absent_modules": [],
        "in_container": True,
        **more,
    }


def smi_listing(cluster="", used=(0, 0, 0, 0), clique=7):
    """Return what nvidia-smi is documented to print for a tray. It was not recorded from one."""
    fabric = f"Completed, {cluster}, {clique}" if cluster else "[N/A], [N/A], [N/A]"
    return "".join(f"{n}, GPU-{n}abc, NVIDIA GB200, 189471, {mib}, {fabric}\n" for n, mib in enumerate(used))
