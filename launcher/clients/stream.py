"""One streamed completion over a plain socket, timed as its bytes arrive."""

from __future__ import annotations

import asyncio
import json
import time
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit


@dataclass
class Reply:
    """Times are those of `time.perf_counter`. `chunks` has one for each event that carried a choice."""

    sent: float
    chunks: list[float] = field(default_factory=list)
    input_tokens: int = 0
    output_tokens: int = 0
    error: str | None = None


def encode_request(url: str, path: str, body: dict[str, Any]) -> bytes:
    data = json.dumps(body, separators=(",", ":")).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: {urlsplit(url).netloc}\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(data)}\r\nConnection: close\r\n\r\n".encode() + data


async def complete(url: str, request: bytes) -> Reply:
    """Send a request, and return what came of it. A failure is in the reply's `error`."""
    address = urlsplit(url)
    reply = Reply(time.perf_counter())
    try:
        reader, writer = await asyncio.open_connection(address.hostname, address.port, limit=1 << 22)
        try:
            writer.write(request)
            await _read(reader, reply)
        finally:
            writer.close()
    except (OSError, EOFError, ValueError, asyncio.LimitOverrunError) as error:
        reply.error = f"{type(error).__name__}: {error}"[:300]
    return reply


async def _read(reader: asyncio.StreamReader, reply: Reply) -> None:
    head = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").lower()
    if head.split()[1:2] != ["200"]:
        reply.error = f"HTTP {head.splitlines()[0][9:]}: {(await reader.read(200)).decode('utf-8', 'replace')}"
        return
    chunked, rest = "transfer-encoding: chunked" in head, b""
    while data := await (_chunk(reader) if chunked else reader.read(1 << 16)):
        now = time.perf_counter()
        *lines, rest = (rest + data).split(b"\n")
        for line in lines:
            if line.startswith(b"event: error"):
                reply.error = "the stream carried an error"
            if not line.startswith(b"data:"):
                continue
            if line[5:].strip() == b"[DONE]":
                return
            event = json.loads(line[5:])
            if event.get("error"):
                reply.error = json.dumps(event["error"])[:300]
            if event.get("choices"):
                reply.chunks.append(now)
            if usage := event.get("usage"):
                reply.input_tokens, reply.output_tokens = usage["prompt_tokens"], usage["completion_tokens"]
    reply.error = reply.error or "the stream ended early"


async def _chunk(reader: asyncio.StreamReader) -> bytes:
    size = int((await reader.readuntil(b"\r\n")).partition(b";")[0], 16)
    return (await reader.readexactly(size + 2))[:-2] if size else b""
