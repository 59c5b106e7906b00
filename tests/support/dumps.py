"""Rollout dumps for the tests: laid out by hand, or written by real torch."""

import pickle
import subprocess
import zipfile

from tests.support import sglang

#: Two groups that share a prompt, and a sample with no response.
SAMPLES = [
    {"tokens": [*prompt, *[7] * length], "response_length": length, "status": "completed"}
    for prompt, length in [([300, 301, 302] * 9, 5), ([300, 301, 302] * 9, 17), ([400] * 40, 9), ([500, 501], 0)]
]
PROMPT_TOKENS, RESPONSE_TOKENS = 27 + 27 + 40, 5 + 17 + 9

_TORCH = """
import sys, numpy, torch
samples = [{**s, "reward": numpy.float32(1), "rollout_routed_experts": torch.zeros(3, 2)} for s in eval(sys.argv[1])]
for path in sys.argv[2:]:
    torch.save({"rollout_id": 0, "samples": samples}, path)
"""


def write_dump(path, content=None):
    """`content` is what to pickle, or a pickle's bytes."""
    content = {"samples": SAMPLES} if content is None else content
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("archive/data.pkl", content if isinstance(content, bytes) else pickle.dumps(content, 2))
    return str(path)


def write_with_torch(*paths):
    subprocess.run([sglang.PYTHON, "-c", _TORCH, repr(SAMPLES), *paths], check=True, timeout=200)
