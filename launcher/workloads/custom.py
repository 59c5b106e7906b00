"""The benchmarks that have no client of pdctl's: none at all, and the recipe's own command."""

from launcher.steps import Step
from launcher.workloads.base import Target, Workload


class Manual(Workload):
    measures_speed = False

    def steps(self, target: Target) -> list[Step]:
        return []


class Custom(Workload):
    # Harnesses and `pdctl export` read its lengths and concurrencies from the recipe.
    reads = "command isl osl concurrencies concurrency max_failure_rate"
    has_power_windows = True

    @property
    def traffic(self) -> str:
        """What its command sends is not known, but for what the recipe says in the keys and variables of harnesses."""
        settings, env = self.settings, self.recipe.environment | self.settings.env
        known = {"isl": settings.isl or env.get("ISL"), "osl": settings.osl or env.get("OSL")}
        known["random_range_ratio"] = env.get("RANDOM_RANGE_RATIO")
        return " ".join(f"{key}={str(value).strip()}" for key, value in known.items() if value)

    def steps(self, target: Target) -> list[Step]:
        self.require("command")
        if self.settings.is_auto:
            self.concurrencies()
        # Schema 2 renamed the SGLang router. No other step gets the new name, so migrating changes none of those.
        renamed = {"SRTCTL_FRONTEND_TYPE": self.recipe.frontend.type} if self.recipe.schema == 2 else {}
        # An image's profile sets it up. The host's would replace the PATH that the job was submitted with.
        bash = ["bash", "-lc" if target.client.container else "-c"]
        installs = bool(target.client.container and target.roles)
        return [target.step([*bash, self.settings.command or ""], renamed, reports=False, installs=installs)]
