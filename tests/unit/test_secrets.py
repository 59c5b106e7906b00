"""A secret reaches its program as it was written, and no file, screen or shell's command line."""

import json
import os
import random
import shlex
import subprocess
import sys

import pytest
import yaml

from launcher.compiler.assemble import secrets_of
from launcher.plan_file import dumps
from launcher.recipe.edits import parse_edits
from launcher.recipe.writer import write
from launcher.runtime.bind import revealed, script
from launcher.secrets import find_secrets, hide, hide_in_file, secrets_in_environment
from launcher.submit.origin import origin_of
from launcher.values import replace
from tests.support.recipes import BARE, SGLANG, changed, process, said, site, text_of, topologies
from tests.support.work import at_most

#: Every part of each has ZZ, so that a part that is left shows.
SECRETS = [
    *("/ZZslash/ZZmade+up", "/ZZ9fk2Lm/ZZq7Rt", "@ZZat12345678", "-ZZdash1234", "--ZZdashes12", "$ZZ2b$12$ZZ"),
    *("<ZZangle123", "{ZZbrace123", "ZZab!ZZcd#ZZ", "ZZ two ZZ words", "ZZit's ZZquoted", 'ZZsay"ZZso"ZZ'),
    *("ZZback\\nZZslash\\", "ZZ\u00fcml\u00e4ut ZZ\U0001f511", "ZZsemi;ZZ&ZZ|(ZZ)", "ZZends in a quote'"),
    *("/zz/ZZlower/case", "/ZZpath.word", "ZZ1", "ZZ 7"),
]
PLACES = {
    "variable": lambda secret: {"environment": {"STORE_SECRET": secret}},
    "flag": lambda secret: {"roles": {"decode": {"args": {"api-key": secret}}}},
    "json-flag": lambda secret: {"roles": {"decode": {"args": {"model-loader-extra-config": {"password": secret}}}}},
    "json-text": lambda secret: {"environment": {"SETTINGS": json.dumps({"user": "me", "apiKey": secret})}},
    "list": lambda secret: {"services": [{"name": "a", "command": ["serve", "--auth-token", secret]}]},
    "assignment": lambda secret: custom(f"PGPASSWORD={shlex.quote(secret)} run"),
    "option": lambda secret: custom(f"run --api-key \\\n  {shlex.quote(secret)} --other"),
    "header": lambda secret: custom(f"run -H {shlex.quote('x-api-key: ' + secret)} --other"),
    "authorization": lambda secret: custom(f"run -H {shlex.quote('Authorization: Basic ' + secret)}"),
}


def custom(command):
    return {"benchmark": {"type": "custom", "command": command}}


def stored(topology):
    """Return what a job's folder gets: the Plan, the config and the lock file."""
    source = topology.loaded.source
    texts = (source.text, write(topology.loaded.written))
    return dumps(topology.plan), *(hide(text, source.secrets) for text in texts)


def commands(topology, monkeypatch):
    """Return every word and variable that the job's processes get."""
    for name, value in secrets_of(topology.loaded.source, topology.site).items():
        monkeypatch.setenv(name, value)
    return [revealed(text) for p in topology.plan.steps for text in (*p.argv, *p.env.values())]


@pytest.mark.parametrize("place", PLACES)
def test_no_secret_is_stored_and_each_arrives_as_written(place, monkeypatch):
    for secret in SECRETS:
        recipe = changed(SGLANG, PLACES[place](secret))
        (topology,) = topologies(recipe)
        plan, *copies = stored(topology)
        assert "ZZ" not in plan + "".join(copies), secret
        assert all(yaml.safe_load(copy)["name"] == SGLANG["name"] for copy in copies)
        with monkeypatch.context() as patched:
            patched.setattr("launcher.recipe.load.find_secrets", lambda document: ())
            (in_clear,) = topologies(recipe)
        assert commands(topology, monkeypatch) == commands(in_clear, monkeypatch), secret


@pytest.mark.parametrize(
    "text",
    [
        'curl -d "{\\"api_key\\": \\"ZZ in ZZjson\\"}" host',
        "curl -H x-api-key:-ZZ12345678 host",
        'curl -H "Authorization: Bearer ZZ.12345/ZZ=" host',
        "curl -u me:ZZ!2345678 host",
        "curl 'https://host/?a=1&access_token=ZZ12345678'",
        "git clone https://me:ZZ@at!ZZ1234@host/repo",
        "git clone https://ZZ0123456789abcdefghij@host/repo",
        'export HF_TOKEN="${HF_TOKEN:-ZZ12345678}"',
        """TOKEN="$(curl -H 'x-api-key: ZZ12345678' host)" run""",
        "bash -c \"DB_PASS='ZZ a ZZ b ZZ' run\"",
        "run -e 'DB_PASSWORD=ZZa;ZZb&ZZc' --export=A=1,HF_TOKEN=ZZ12345678,B=2",
        "PASSWORD=ZZa\\ ZZb\\!ZZc run",
        "aws configure set aws_secret_access_key ZZ/2345+678",
        "os.environ['HF_TOKEN'] = 'ZZ12345678'; run(['--api-key', 'ZZ87654321'])",
        "cat <<END\nstore:\n  password: ZZ12345678\nEND",
    ],
)
def test_a_secret_is_found_inside_text(text):
    assert "ZZ" not in hide(text, find_secrets(text))


@pytest.mark.parametrize(
    "value",
    [
        {"HF_TOKEN_PATH": "/Shared/Hf1", "GOOGLE_APPLICATION_CREDENTIALS": "/x.json", "credentials": "creds.json"},
        {
            "HF_TOKEN": "/run/secrets/hf",
            "A_SECRET": "~/.secret",
            "private-key": "/GPFS/Me/id_rsa",
            "DB_PASSWORD": "/etc/a1/b2",
        },
        {"HF_TOKEN": "$MY_HF_TOKEN", "A_TOKEN": "${OTHER:-}", "B_TOKEN": "{hf_token}", "C_TOKEN": "@fabric.rdma-tc"},
        {"eos-token": "endoftext", "a-token": "<|im_end|>", "BYTES_PER_TOKEN": "16777216", "LAST_TOKEN": 16777216},
        {"use-auth-token": True, "tokenizer": "Qwen/Qwen3-8B", "routing-key": "session-id", "USE_TOKEN": "disabled"},
        {"/home/me/hf_token": "/Mounted1"},
        "aiperf --goodput 'time_to_first_token:2000 inter_token_latency:25'",
        ["--use-auth-token", "--trust-remote-code", "--eos-token", "[END_OF_TEXT]"],
        "run --use-auth-token --trust-remote-code --eos-token '</assistant>' --api-key \"$myApiKey\" --token-file a.b",
        'curl -H "Authorization: Bearer $HF_TOKEN" -H "x-api-key: ${API_KEY}" --client-secret @/run/secrets/a',
        'HF_TOKEN=$(cat /run/token) HF_TOKEN= benchmark_serving; echo $HF_TOKEN something "${HF_TOKEN:?must be set}"',
        'export HF_TOKEN WANDB_PROJECT; echo "time to first token: unmeasured"; run -v /srv/secret:mounted_here',
        """curl -H 'Authorization: Bearer '"$KEY" -d '{"token": "'"$KEY"'"}' host""",
        'echo "set HF_TOKEN=" first and then "go on"',
        "Client(api_key=args.api_key, token=os.environ['A'], password=get_password())",
        "docker://ubuntu:22.04-cuda12@sha256:0123 docker://$oauthtoken@nvcr.io#nvidia/a git@github.com:me/repository",
    ],
)
def test_paths_references_switches_and_counts_are_not_secrets(value):
    assert find_secrets(value) == ()


@pytest.mark.parametrize(
    "written",
    [
        '"ZZ\\x41\\u00fc\\/ZZ\\tZZ1234"',
        '"ZZfolded\\\n    ZZline"',
        "ZZfolded plain\n    ZZline",
        "|\n    -----BEGIN ZZ-----\n    ZZabcdefgh\n    -----END ZZ-----",
        ">-\n    ZZfolded\n    ZZblock",
        "4417700123",
    ],
)
def test_a_secret_is_hidden_however_yaml_spells_it(written):
    (topology,) = topologies(text_of(BARE) + f"environment:\n  A_PASSWORD: {written}\n  NEXT: kept\n")
    plan, *copies = stored(topology)
    source = topology.loaded.source
    excerpts = [source.note("secret", line + 1, "", "").excerpt for line in range(source.text.count("\n"))]
    assert not any(part in text for part in ("ZZ", "44177") for text in (plan, *copies, *excerpts))
    assert excerpts[-1] == "  NEXT: kept"
    for copy in copies:
        assert {name: text.strip() for name, text in yaml.safe_load(copy)["environment"].items()} == {
            "A_PASSWORD": "REDACTED",
            "NEXT": "kept",
        }


def test_an_edit_or_a_sweep_can_give_the_secret():
    listed = changed(BARE, services=[{"name": "a", "command": ["serve", "--api-key", "none"]}])
    (edited,) = topologies(listed, edits=parse_edits(["services[0].command[2]=ZZ12345678"]))
    (swept,) = topologies(changed(BARE, custom("run --api-key {which}"), sweep={"which": ["ZZ12345678"]}))
    assert "ZZ" not in "".join(stored(edited))
    assert "ZZ" not in str(process(swept.plan, "benchmark").argv)


def test_a_secret_that_is_also_a_name_is_refused_before_the_job_fails_of_it():
    service = {"name": "postgres", "command": ["serve"], "env": {"POSTGRES_PASSWORD": "postgres"}}
    assert [error.code for error in said(changed(BARE, services=[service]))] == ["secret"]


def test_a_job_hides_whatever_it_was_given_as_a_secret():
    assert secrets_in_environment({"PDCTL_SECRET_0": "/looks/like/a/path", "PWD": "ZZ12345678"}) == (
        "/looks/like/a/path",
    )


def test_a_custom_commands_shell_has_no_secret_in_its_command_line():
    command = """PASSWORD='ZZ it'\\''s $x'; printf '%s\\n' "$PASSWORD"; tr '\\0' ' ' </proc/$$/cmdline; exit 3"""
    (topology,) = topologies(changed(BARE, custom(command)))
    text, env = script(process(topology.plan, "benchmark")), secrets_of(topology.loaded.source, topology.site)
    done = subprocess.run(["bash", "-c", text], env={**os.environ, **env}, capture_output=True, text=True)
    received, command_line = done.stdout.split("\n", 1)
    assert (done.returncode, received) == (3, "ZZ it's $x")
    assert command_line.startswith("bash -c") and "ZZ" not in command_line + text


def test_no_text_takes_more_than_linear_time():
    """A pattern that is quadratic needs minutes for these, and a linear one as long as a few plain searches."""
    pieces = ["token=", "a_token ", "token: ", '"', "'", "\\", " ", "a", "-", "://a:", "@", "${token:-", ",", "$("]
    rng = random.Random(0)
    units = [*pieces, *("".join(rng.sample(pieces, 2)) for _ in range(12))]
    for unit in units:
        text = "curl token=" + unit * (60_000 // len(unit))
        with at_most(1000, repr(unit)):
            hide(text, [*find_secrets({"password": text}), "ZZ12345678"][-2:])


def relaunched(recipe, copy, *sets):
    (first,) = topologies(recipe)
    (second,) = topologies(stored(first)[copy], edits=parse_edits(sets))
    return first, second


@pytest.mark.parametrize("copy", [1, 2], ids=["config", "lock"])
def test_a_stored_variable_takes_its_value_from_the_environment(copy, monkeypatch):
    recipe = changed(SGLANG, roles={"decode": {"env": {"STORE_SECRET": "ZZ12345678"}}})
    monkeypatch.delenv("STORE_SECRET", raising=False)
    (error,) = (d for d in relaunched(recipe, copy)[1].diagnostics if d.severity == "error")
    assert (error.code, error.excerpt.strip()) == ("redacted", "STORE_SECRET: REDACTED")
    assert "export STORE_SECRET=" in error.fix
    monkeypatch.setenv("STORE_SECRET", "ZZ12345678")
    first, second = relaunched(recipe, copy)
    assert second.status == "ok" and "ZZ" not in "".join(stored(second))
    assert commands(second, monkeypatch) == commands(first, monkeypatch)


SCHEMA_1 = {
    "name": "old",
    "model": {"path": "/m", "container": "/i.sqsh", "precision": "fp8"},
    "resources": {"gpu_type": "gb200", "gpus_per_node": 4, "agg_nodes": 1, "agg_workers": 1},
    "backend": {"sglang_config": {"aggregated": {"tp-size": 4, "api-key": "ZZ12345678"}}},
}


@pytest.mark.parametrize(
    ("recipe", "value"),
    [
        (changed(SGLANG, PLACES["flag"]("ZZ12345678")), "ZZ12345678"),
        (changed(SGLANG, PLACES["list"]("ZZ12345678")), "ZZ12345678"),
        (changed(SGLANG, roles={"decode": {"args": {"store.password": "ZZ12345678"}}}), "ZZ12345678"),
        (changed(SGLANG, PLACES["header"]("ZZ12345678")), "run -H 'x-api-key: ZZ12345678' --other"),
        (SCHEMA_1, "ZZ12345678"),
    ],
)
def test_any_other_is_an_error_whose_fix_works(recipe, value, monkeypatch):
    (error,) = (d for d in relaunched(recipe, 2)[1].diagnostics if d.code == "redacted")
    assert error.severity == "error" and "REDACTED" in error.excerpt
    setting = shlex.split(error.fix.partition("--set ")[2].replace(", or", " or"))[0]
    first, second = relaunched(recipe, 2, setting.replace("VALUE", value))
    assert "redacted" not in [d.code for d in second.diagnostics] and "ZZ" not in "".join(stored(second))
    assert commands(second, monkeypatch) == commands(first, monkeypatch)


def test_every_copy_of_a_secret_is_missed_and_a_recipe_may_use_the_word(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "ZZ12345678")
    _, second = relaunched(changed(BARE, custom("login ZZ12345678"), environment={"HF_TOKEN": "ZZ12345678"}), 2)
    assert [d.message.split()[0] for d in second.diagnostics if d.severity == "error"] == ["benchmark.command"]
    assert not said(changed(BARE, custom("run | sed s/hf_.*/REDACTED/")))


def test_a_short_secret_is_replaced_where_it_is_one_and_nowhere_else(monkeypatch):
    service = {"name": "redis", "command": ["redis", "--requirepass-file", "x"], "env": {"REDIS_PASSWORD": "redis"}}
    recipe = changed(BARE, custom("redis-cli -u redis://me:redis@host ping"), services=[service])
    (topology,) = topologies(recipe)
    plan, *copies = stored(topology)
    assert topology.status == "ok" and ":redis@" not in plan and '"REDIS_PASSWORD": "redis"' not in plan
    for copy in map(yaml.safe_load, copies):
        assert copy["services"] == [service | {"env": {"REDIS_PASSWORD": "REDACTED"}}]
        assert copy["benchmark"]["command"] == "redis-cli -u redis://me:REDACTED@host ping"
    assert "redis-cli -u redis://me:redis@host ping" in commands(topology, monkeypatch)
    kept = origin_of(topology, topology.plan, [("redis", "PDCTL_SECRET_0")]).recipe
    assert (kept.count("Job0Secret0Stand1In"), "REDACTED" in kept) == (2, False)


@pytest.mark.parametrize("secret", ["ZZword", "998877"])
def test_a_short_secret_is_replaced_where_a_variable_or_flag_has_a_copy(secret, monkeypatch):
    service = {"name": "db", "command": ["db", "--login", secret], "env": {"DB_PASSWORD": secret, "COPY": "ALIAS"}}
    text = text_of(changed(BARE, custom(f"LOGIN={secret} ask --as {secret}"), services=[service]))
    (topology,) = topologies(text.replace("DB_PASSWORD: ", "DB_PASSWORD: &own ").replace("ALIAS", "*own"))
    kept = origin_of(topology, topology.plan, [(secret, "PDCTL_SECRET_0")]).recipe
    assert topology.status == "ok" and secret not in "".join([*stored(topology), kept])
    assert kept.count("Job0Secret0Stand1In") == 5
    assert f"LOGIN={secret} ask --as {secret}" in commands(topology, monkeypatch)


def test_a_short_secret_that_is_no_word_is_replaced_everywhere():
    recipe = changed(BARE, custom("mysql -pZZter2x"), environment={"DB_PASSWORD": "ZZter2x", "OTHER": "ZZter2x"})
    assert "ZZ" not in "".join(stored(topologies(recipe)[0]))


def test_what_people_write_in_place_of_a_key_is_no_secret():
    assert find_secrets({"OPENAI_API_KEY": "EMPTY", "USE_AUTH_TOKEN": "1", "FUSE_PASS": "true", "SORT_KEY": "id"}) == ()


@pytest.mark.parametrize(
    "comment",
    ["# HF_TOKEN: ZZ12345678", "# was: --api-key ZZ1", f"# Ann's is hf_ZZ{'a1' * 12}", "#  OPENAI_KEY=ZZ12345678"],
)
def test_a_secret_in_a_comment_is_not_stored(comment):
    assert "ZZ" not in (kept := hide_in_file(f"name: a  {comment}\n{comment}\nother: b # a note\n", ()))
    assert yaml.safe_load(kept) == {"name": "a", "other": "b"} and "# a note" in kept


def test_an_exported_variable_is_stored_only_if_the_plan_has_it_anyway():
    environ = {"WHO": "ZZ12345678", "MODELS": "/models", "MINE": "ZZ87654321"}
    recipe = changed(SGLANG, model={"path": "$MODELS/m"}, benchmark=custom("run $WHO")["benchmark"])
    (topology,) = topologies(
        changed(recipe, post_eval={"passthrough_env": ["MINE"]}), at=site(environ | {"RUN_EVAL": "true"})
    )
    kept = origin_of(topology, topology.plan, ())
    assert kept.environ["MODELS"] == "/models" and "ZZ" not in dumps(replace(topology.plan, origin=kept))


def test_a_python_server_gets_its_key_and_ps_does_not_show_it(tmp_path):
    (tmp_path / "server.py").write_text(
        "import sys; print(__name__, *sys.argv[1:]); print(open('/proc/self/cmdline').read())"
    )
    service = {"name": "a", "command": [sys.executable, "-m", "server", "--api-key", "ZZ <1>", "--token=ZZ12345678"]}
    (topology,) = topologies(changed(BARE, services=[service]))
    text, env = script(process(topology.plan, "a")), secrets_of(topology.loaded.source, topology.site)
    done = subprocess.run(["bash", "-c", text], env={**os.environ, **env}, cwd=tmp_path, capture_output=True, text=True)
    received, command_line = done.stdout.split("\n", 1)
    assert received == "__main__ --api-key ZZ <1> --token=ZZ12345678" and "ZZ" not in command_line


def test_vllm_gets_its_key_in_a_variable():
    role = {"workers": 1, "gpus": 1, "args": {"api-key": "ZZ12345678"}}
    recipe = changed(
        SGLANG, engine="vllm", frontend={"type": "vllm"}, roles={"prefill": None, "decode": None, "agg": role}
    )
    worker = process(topologies(recipe)[0].plan, "agg-0")
    assert "--api-key" not in worker.argv and worker.env["VLLM_API_KEY"].kind == "secret"


@pytest.mark.parametrize(
    ("file", "home", "is_beside", "closed"),
    [
        (0o644, 0o755, False, 0),
        (0o600, 0o755, True, 0o77),
        (0o640, 0o755, True, 0o7),
        (0o644, 0o700, False, 0o77),
        (0o644, 0o700, True, 0),
    ],
)
def test_no_one_can_read_a_jobs_copy_who_cannot_read_the_recipe(pdctl, file, home, is_beside, closed):
    (pdctl.cwd / "home").mkdir(home)
    pdctl.write("home/recipe.yaml", BARE).chmod(file)
    out = pdctl.cwd / ("home/outputs" if is_beside else "shared")
    pdctl("launch", "-f", "home/recipe.yaml", "--local", "-o", out)
    (run,) = out.glob("local-*")
    copies = [run, *run.glob("**/*.yaml"), run / "plan.json"]
    assert {~path.stat().st_mode & 0o44 for path in copies} == {closed & 0o44}
