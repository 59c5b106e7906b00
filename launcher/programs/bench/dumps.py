"""Reads slime's and miles's rollout dumps, without torch and without running anything in them.

A dump is a zip that holds a pickle. No global that the pickle names is imported: each becomes an inert placeholder.
That stops code, but a pickle can still ask for any amount of memory, so it is read in a process of its own, under a
limit, and only plain numbers come back.
"""

from __future__ import annotations

import io
import multiprocessing
import os
import pickle
import resource
import zipfile
import zlib
from array import array
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from typing import Any

from launcher.values import Value

PLACEHOLDER = "{rollout_id}"
MAX_PICKLE_BYTES = 512 << 20
MAX_TOKENS = 200_000_000
#: Unpickling takes about eight times the pickle's size.
_MEMORY_FACTOR, _MEMORY_FLOOR = 24, 256 << 20
_SECONDS = 300


class BadDump(Exception):
    """Says what is wrong with a file, in words that follow its name."""

    @property
    def may_pass(self) -> bool:
        """Whether an outage of its file system would explain it."""
        return str(self).startswith(("cannot be read", "does not exist"))


class Sample(Value):
    prompt: Sequence[int]
    response_length: int


class Rollout(Value):
    """`label` is `3` or `eval_3`. `fell_back` if its own file is missing and file 0 stands in."""

    label: str
    path: str
    fell_back: bool = False


def rollouts_of(template: str, count: int, evaluations: bool) -> Iterator[Rollout]:
    """Follow forge_load: a literal path serves every step, and a missing evaluation dump is left out."""
    for number in range(count):
        own, first = (template.replace(PLACEHOLDER, str(n)) for n in (number, 0))
        yield Rollout(str(number), own) if os.path.exists(own) or own == first else Rollout(str(number), first, True)
        evaluation = template.replace(PLACEHOLDER, f"eval_{number}")
        if evaluations and PLACEHOLDER in template and os.path.exists(evaluation):
            yield Rollout(f"eval_{number}", evaluation)


def read_dump(path: str) -> list[Sample]:
    """Raises BadDump."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)
    reader = context.Process(target=_read_confined, args=(path, theirs), daemon=True)
    reader.start()
    theirs.close()
    try:
        answer = ours.recv() if ours.poll(_SECONDS) else f"was not read after {_SECONDS} s"
    except EOFError:
        answer = "is damaged: its reader crashed"
    finally:
        reader.kill()
        reader.join()
        ours.close()
    if isinstance(answer, str):
        raise BadDump(answer)
    return [Sample(*fields) for fields in answer]


def _read_confined(path: str, pipe: Connection) -> None:
    try:
        data = _pickle_in(path)
        with open("/proc/self/statm") as statm:
            limit = int(statm.read().split()[0]) * resource.getpagesize() + _MEMORY_FLOOR + _MEMORY_FACTOR * len(data)
        hard = resource.getrlimit(resource.RLIMIT_AS)[1]
        resource.setrlimit(resource.RLIMIT_AS, (limit if hard == resource.RLIM_INFINITY else min(limit, hard), hard))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        pipe.send(samples_in(data))
    except BadDump as error:
        pipe.send(str(error))
    except MemoryError:
        pipe.send("asks for far more memory than its size explains")


def _pickle_in(path: str) -> bytes:
    try:
        if not os.path.isfile(path):
            raise BadDump("is not a file" if os.path.exists(path) else "does not exist")
        with zipfile.ZipFile(path) as archive:
            # The folder inside is named after the file that torch first wrote.
            member = next((m for m in archive.infolist() if m.filename.endswith("/data.pkl")), None)
            if member is None:
                raise BadDump("is a zip, but not one that torch.save wrote")
            if member.file_size > MAX_PICKLE_BYTES:
                megabytes = member.file_size >> 20
                raise BadDump(f"holds {megabytes:,} MiB of samples, and the limit is {MAX_PICKLE_BYTES >> 20}")
            with archive.open(member) as stream:
                return stream.read(member.file_size + 1)
    except OSError as error:
        raise BadDump(f"cannot be read: {error.strerror or error}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError):
        raise BadDump("is cut short, or was not written by torch.save") from None


class _Inert:
    """Stands for any class, function or tensor, and takes whatever a pickle does to it."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def _ignore(self, *args: Any) -> None:
        pass

    __setstate__ = __setitem__ = __call__ = append = extend = add = _ignore


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return _Inert

    def persistent_load(self, pid: Any) -> _Inert:
        return _Inert()


def samples_in(data: bytes) -> list[tuple[array[int], int]]:
    """Return each sample's prompt and response length. Raises BadDump."""
    try:
        dump = _Unpickler(io.BytesIO(data)).load()
    except MemoryError:
        raise
    except Exception as error:  # A damaged pickle can raise almost anything.
        raise BadDump(f"is damaged ({type(error).__name__})") from None
    samples = dump.get("samples") if isinstance(dump, dict) else None
    if not isinstance(samples, list) or not samples:
        raise BadDump("is not a rollout dump: it has no list of samples")
    found, total = [], 0
    for index, sample in enumerate(samples):
        tokens, length = (sample.get("tokens"), sample.get("response_length")) if isinstance(sample, dict) else (0, 0)
        if not isinstance(tokens, (list, tuple)) or type(length) is not int or not 0 <= length <= len(tokens):
            raise BadDump(
                f"is not a rollout dump: sample {index} has no list of tokens with a response_length within it, "
                "as a whole number"
            )
        if (total := total + len(tokens)) > MAX_TOKENS:
            raise BadDump(f"holds over {MAX_TOKENS:,} tokens")
        try:
            found.append((array("I", tokens[: len(tokens) - length]), length))
        except (TypeError, OverflowError):
            raise BadDump(f"is not a rollout dump: the tokens of sample {index} are not token ids") from None
    if not any(prompt and length for prompt, length in found):
        raise BadDump("has no sample with both a prompt and a response")
    return found
