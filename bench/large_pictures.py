#!/usr/bin/env python3
"""Dry runs of single pictures and volumes that are larger than the card, as a table."""

import argparse
import json
import subprocess

JOBS = [
    "--model unet --classes 21 --size 4096 --budget 4GiB",
    "--model unet --classes 21 --size 4096 --freeze-norm --budget 3GiB",
    "--model unet --classes 21 --size 8192 --freeze-norm --budget 8GiB",
    "--model resnet50 --size 8192 --freeze-norm --budget 3GiB",
    "--model unet3d --classes 14 --size 256 --budget 8GiB",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--snug", default="build/snug")
    parser.add_argument("--profile", default="rtx3060")
    parser.add_argument("jobs", nargs="*", default=JOBS, help="options of the command, as one word each")
    arguments = parser.parse_args()

    print("| Job | Strips | Peak MiB | Smallest budget MiB | Host MiB | Step ms | Planning s |")
    print("|---|---|---|---|---|---|---|")
    for job in arguments.jobs:
        command = [arguments.snug, "plan", "--device", arguments.profile, "--batch=1", *job.split(), "--json"]
        plan = json.loads(subprocess.check_output(command))
        print(
            f"| `{job}` | {plan['tiles']} | {plan['peak_bytes'] >> 20:,} | {plan['minimum_budget_bytes'] >> 20:,} "
            f"| {plan['offloaded_bytes'] >> 20:,} | {plan['step_ms']:,.0f} | {plan['planning_ms'] / 1e3:.1f} |"
        )


if __name__ == "__main__":
    main()
