"""Gives the key that a job's servers ask for to the steps that send them requests."""

from launcher.compiler.build import Build
from launcher.plan import Plan
from launcher.recipe.flags import Flags, Written, words_of
from launcher.step_io import API_KEY
from launcher.steps import CLIENTS, Step
from launcher.values import replace


def with_api_key(build: Build, plan: Plan) -> Plan:
    key = _key(build)
    if key is None:
        return plan

    def given(process: Step) -> Step:
        if process.worker and (variable := build.roles[process.role].api_key_variable):
            return _in_variable(process, variable)
        if process.stage != CLIENTS:
            return process
        # OpenAI's client, and so most benchmark tools, read the second.
        names = [API_KEY] if "OPENAI_API_KEY" in plan.env else [API_KEY, "OPENAI_API_KEY"]
        return replace(process, env={**dict.fromkeys(names, key), **process.env})

    return plan.with_steps(map(given, plan.steps))


def _in_variable(process: Step, variable: str) -> Step:
    """Keep a single key off a server's command line, which `ps` shows to all."""
    if "--api-key" not in process.argv[:-1]:
        return process
    at = process.argv.index("--api-key")
    key, *rest = process.argv[at + 1 :]
    if rest and not str(rest[0]).startswith("-"):
        return process
    return replace(process, argv=(*process.argv[:at], *rest), env={**process.env, variable: key})


def _key(build: Build) -> str | None:
    router = Flags(build.recipe.frontend.args, ("frontend", "args")).find("api-key")
    engines = [key for role in build.roles.values() if (key := role.api_key)]
    if build.under_dynamo:
        _refuse_under_dynamo(build, router, engines)
        return None
    written = [key for key in (None if build.serves_directly else router, *engines) if key]
    if not written:
        return None
    # vLLM takes a list of keys, any of which will do.
    keys = [set(words_of(key.value)) for key in written]
    for setting, own in zip(written, keys, strict=True):
        if not own or not all(word.isascii() and word.isprintable() and word.strip() == word for word in own):
            message = f"{build.source.spell(setting.path)} cannot be sent in an HTTP header"
            build.diagnostics.error("api-key", setting.path, message, "write a key of ASCII letters and digits")
            return None
    if not (common := set.intersection(*keys)):
        other = next((key for key, own in zip(written, keys, strict=True) if not own & keys[0]), written[-1])
        message = f"{build.source.spell(other.path)} differs from {build.source.spell(written[0].path)}, and a request"
        message += " passes through both with one key"
        build.diagnostics.error("api-key", other.path, message, "write the same key in both")
    return min(common or keys[0])


def _refuse_under_dynamo(build: Build, router: Written | None, engines: list[Written]) -> None:
    fix = "remove it, or use frontend.type: sglang-router, which asks for a key"
    if router:
        message = f"Dynamo's frontend has no --{router.key} flag, and asks for no key"
        build.diagnostics.error("api-key", router.path, message, fix)
    for key in engines:
        message = f"{build.source.spell(key.path)} protects nothing: Dynamo's frontend takes requests with no key"
        build.diagnostics.once("warning", "api-key", key.path, message, fix)
