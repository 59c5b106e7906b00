"""SGLang's table of assertions against real SGLang's own validation."""

import json
import os
import subprocess

import pytest

from launcher.checks.assertions import releases_with
from launcher.checks.flags.catalogue import shipped
from launcher.engines.sglang import ENGINE
from tests.support import sglang
from tests.support.assertions import breaking, mended

pytestmark = pytest.mark.sglang

ORACLE = """
import json, os, sys, traceback
from unittest import mock
from sglang.srt.server_args import prepare_server_args
verdicts = []
for argv, variables in json.load(sys.stdin):
    try:
        with mock.patch.dict(os.environ, variables):
            args = prepare_server_args(argv)
            args.resolve_once()
            args.check_server_args()
        verdicts.append("")
    except (Exception, SystemExit) as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        lines = open(frame.filename).readlines()[frame.lineno - 1 : frame.lineno + 2]
        verdicts.append(" ".join(f"{error} {' '.join(lines)}".split()))
print("\\n" + json.dumps(verdicts))
"""
#: Words of the rows that SGLang reaches only with a GPU, with a certain model, or once it loads.
OUT_OF_REACH = (
    "efa",
    "hisparse @role",
    "mamba-radix",
    "=DFLASH",
    "=DSPARK",
    "trtllm_m",
    "@gpu",
    "deepep_v2",
    "DEEPEP_",
)


def command(settings, model):
    role = settings.get("@role", "agg")
    flags = {"model-path": model, "device": "cpu", "attention-backend": "torch_native"}
    flags |= {"disaggregation-mode": "null" if role == "agg" else role}
    flags |= {"tensor-parallel-size": 2} if "decode-context-parallel-size" in settings else {}
    flags |= {name: value for name, value in settings.items() if name[0].islower()}
    variables = {name: "1" if value is True else str(value) for name, value in settings.items() if name.isupper()}
    return [f"--{name}" if value is True else f"--{name}={value}" for name, value in flags.items()], variables


def test_sglang_refuses_what_each_row_says_and_not_once_it_is_mended(tmp_path):
    (tmp_path / "config.json").write_text((sglang.SHIM / "tiny-qwen3-config.json").read_text())
    catalogue = shipped(ENGINE.flag_source)
    rows = [row for row in ENGINE.assertions if (releases_with(row, catalogue) or 0) & catalogue.bit_of(sglang.RELEASE)]
    rows = [row for row in rows if not any(word in row.when for word in OUT_OF_REACH)]
    lines = [command(settings(row), tmp_path) for row in rows for settings in (breaking, mended)]
    done = subprocess.run(
        [sglang.PYTHON, "-c", ORACLE],
        input=json.dumps(lines),
        env=os.environ | sglang.VARIABLES,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr[-2000:]
    verdicts = json.loads(done.stdout.splitlines()[-1])
    wrong = [
        f"{row.when}: {broken[:150]} / {whole[:50]}"
        for row, broken, whole in zip(rows, verdicts[::2], verdicts[1::2], strict=True)
        if row.quote not in broken or row.quote in whole
    ]
    assert not wrong, "\n".join(wrong)
    assert len(rows) >= 35
