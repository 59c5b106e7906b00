"""`sglang-bench`: SGLang's own load client, under whichever name the image has it."""

from launcher.recipe.flags import options
from launcher.steps import Step
from launcher.workloads.base import OwnClient, Target, checked

# srtctl's count, so that figures compare.
_REQUESTS = 128


class SglangBench(OwnClient):
    reads = "isl osl concurrencies req_rate limits num_requests max_failure_rate"
    traffic_keys = "isl osl req_rate num_requests"
    holds_connections, may_pause = True, False
    repeats_prompts = False

    @property
    def lengths(self) -> tuple[int, int]:
        return self.settings.isl or 0, self.settings.osl or 0

    @property
    def folder(self) -> str:
        return f"sglang-bench_isl_{self.settings.isl}_osl_{self.settings.osl}"

    def steps(self, target: Target) -> list[Step]:
        self.require("isl", "osl", "concurrencies")
        levels, benchmark = ",".join(map(str, self.concurrencies())), self.settings
        argv = [*self.measuring_command(target, "sglang_bench"), "--concurrencies", levels]
        argv += ["--requests", str(benchmark.num_requests or _REQUESTS)]
        theirs = {
            "backend": "sglang-oai",
            # `random` downloads ShareGPT, and compute nodes often have no network.
            "dataset-name": "random-ids",
            "random-input-len": str(benchmark.isl),
            "random-output-len": str(benchmark.osl),
            "random-range-ratio": "1",
            "request-rate": str(benchmark.req_rate),
            "warmup-requests": "0",
        }
        return checked(target.step([*argv, "--", *options(theirs)]))
