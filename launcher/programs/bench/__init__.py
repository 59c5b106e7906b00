"""Programs that send a benchmark or an evaluation, and record what they measure."""

from __future__ import annotations

from launcher.step_io import NOTE

#: What the step that empties caches prints once it takes requests, and the file of `logs/` that has its URL.
EMPTIER_LISTENS, EMPTIER_FILE = f"{NOTE} ready to empty the caches", ".emptier"


def is_built_in(custom_tokenizer: str | None) -> bool:
    """Whether a recipe's `custom_tokenizer` needs no class from the image: srtctl's own are DeepSeek-V4's template."""
    names = ("deepseekv4tokenizer", "deepseekv4")
    return not custom_tokenizer or custom_tokenizer.lower().replace("_", "").endswith(names)
