"""Dry runs of decoders whose weights pass the budget. It prints a table, and needs no GPU and no weights.

usage: larger_than_the_card.py SNUG FOLDER_OF_LLAMA_8B FOLDER_OF_LLAMA_1B
"""

import json
import subprocess
import sys

LORA = "--lora 16"
NF4 = "--lora 16 --quantize nf4"
JOBS = [
    ("8B", f"--device h100 {LORA} --batch 8 --size 2048 --budget 6GiB"),
    ("1B", "--device h100 --batch 64 --size 2048 --budget 10GiB"),
    ("8B", f"--device h100 {LORA} --batch 1 --size 32768 --budget 12GiB"),
    ("8B", f"--device rtx3060 {LORA} --batch 8 --size 2048 --budget 6GiB"),
    ("8B", f"--device rtx3060 {NF4} --batch 1 --size 2048 --budget 8GiB --no-offload"),
    ("8B", f"--device rtx3060 {NF4} --batch 1 --size 32768 --budget 8GiB"),
    ("8B", f"--device rtx4090 {LORA} --batch 1 --size 131072 --budget 22GiB"),
]


def main(snug: str, large: str, small: str) -> None:
    print("| Model | Options | Step, s | Host, GiB | Least budget, MiB | Slow ops | Planning, s |\n" + "|---" * 7 + "|")
    for model, options in JOBS:
        command = [snug, "plan", "--json", "--model", large if model == "8B" else small, *options.split()]
        plan = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        print(
            f"| {model} | `{options}` | {plan['step_ms'] / 1e3:.2f} | {plan['offloaded_bytes'] / 2**30:.1f} "
            f"| {plan['minimum_budget_bytes'] >> 20:,} | {len(plan['slow_ops'])} | {plan['planning_ms'] / 1e3:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
