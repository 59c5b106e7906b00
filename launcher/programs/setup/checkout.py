"""Fetches one revision of a git repository into a folder."""

import argparse
import subprocess
import sys
from pathlib import Path


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="checkout")
    for name in ("git", "rev", "into"):
        parser.add_argument(f"--{name}", required=True)
    args = parser.parse_args(argv)
    try:
        fetch(args.git, args.rev, Path(args.into))
    except (OSError, subprocess.CalledProcessError) as error:
        # The command would show the address, which may hold a password.
        reason = error if isinstance(error, OSError) else f"git exited with status {error.returncode}"
        print(f"pdctl: {args.rev} could not be fetched: {reason}", file=sys.stderr)
        return 1
    return 0


def fetch(repository: str, revision: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    git = ["git", "-C", str(folder)]
    subprocess.run([*git, "init", "-q"], check=True)
    if subprocess.run([*git, "fetch", "-q", "--depth=1", "--", repository, revision], check=False).returncode == 0:
        revision = "FETCH_HEAD"
    else:
        # A shortened hash can be found only in the whole history.
        subprocess.run([*git, "fetch", "-q", "--", repository, "+refs/heads/*:refs/remotes/origin/*"], check=True)
    subprocess.run([*git, "checkout", "-q", "--detach", revision, "--"], check=True)


def commit_of(repository: str, revision: str) -> str:
    """Return the commit that a branch, tag or other reference names now. Raises ValueError."""
    done = subprocess.run(["git", "ls-remote", "--", repository, revision, revision + "^{}"], stdout=subprocess.PIPE)
    commits = {name: commit for commit, name in map(str.split, done.stdout.decode().splitlines())}
    for name in (revision, f"refs/tags/{revision}", f"refs/heads/{revision}"):
        if name in commits:
            return commits.get(name + "^{}", commits[name])
    raise ValueError(f"the repository cannot be read, or has no {revision}")
