"""A whole workload, with recipe keys, a check and a client of its own. The client asks one question at a time."""

import json
import pathlib
import sys
import time
import urllib.request

from launcher.holes import cat
from launcher.recipe.schema import BenchmarkBlock, Positive
from launcher.workloads.base import Workload


class QuizBlock(BenchmarkBlock, frozen=True):
    questions: Positive = 4
    think_seconds: float = 0


class Quiz(Workload):
    name = "quiz"
    keys = QuizBlock
    reads = "osl"
    traffic_keys = "questions osl"
    folder = "quiz"
    planned_levels = (1,)

    @property
    def lengths(self):
        return 8, self.settings.osl or 0

    def check(self, roles):
        if self.settings.questions % 2:
            yield self.source.warning("odd-quiz", ("benchmark", "questions"), "the questions are odd", "add one")

    def steps(self, target):
        self.require("osl")
        settings = [self.traffic, *map(str, (self.settings.questions, self.settings.osl, self.settings.think_seconds))]
        result = cat(target.logs, "/quiz/results_concurrency_1.json")
        return [target.step([target.python, "-m", "pdctl_toy.quiz", target.url, result, *settings])]


def main(url, file, traffic, questions, tokens, think_seconds):
    began, body = time.time(), json.dumps({"prompt": "why", "max_tokens": int(tokens)}).encode()
    opener, usages = urllib.request.build_opener(urllib.request.ProxyHandler({})), []
    for _ in range(int(questions)):
        time.sleep(float(think_seconds))
        usages.append(json.load(opener.open(f"{url}/v1/completions", body))["usage"])
    seconds = time.time() - began
    asked, answered = (sum(usage[key] for usage in usages) for key in ("prompt_tokens", "completion_tokens"))
    result = {"max_concurrency": 1, "completed": len(usages), "num_prompts": int(questions), "traffic": traffic}
    result |= {"output_throughput": answered / seconds, "total_token_throughput": (asked + answered) / seconds}
    pathlib.Path(file).parent.mkdir()
    pathlib.Path(file).write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
