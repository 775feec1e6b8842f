"""Keywords, read by the command's own parser so that both take the same values."""

from typing import Any

import torch

from snug._errors import InputError
from snug._native import native

KEYWORDS = frozenset(
    {"budget", "device", "precision", "clip", "seed", "freeze", "freeze_norm", "micro_batch", "min_micro_batch"}
    | {"no_fold", "no_in_place", "no_offload", "no_recompute", "no_rewrite", "fold", "offload_limit", "tile"}
    | {"architecture", "check", "ema", "quantize", "threads", "workspace"}
)
# A Trainer is one process, but a plan may be for several.
PLAN_KEYWORDS = KEYWORDS | {"link", "ranks", "shard"}
PRECISIONS = {torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}


def parse_keywords(keywords: dict[str, Any], allowed: frozenset[str]) -> native.Settings:
    if unknown := sorted(keywords.keys() - allowed):
        raise InputError(f"there is no option '{unknown[0]}'; the options are {', '.join(sorted(allowed))}")
    words = []
    for name, value in keywords.items():
        flag = "--" + name.replace("_", "-")
        for each in value if isinstance(value, list | tuple) else [value]:
            if each is not None and each is not False:
                words.append(flag if each is True else f"{flag}={_spell(each)}")
    return native.Settings(words)


def _spell(value: Any) -> str:
    if isinstance(value, torch.dtype):
        return PRECISIONS.get(value, str(value))
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
