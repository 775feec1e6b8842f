#!/usr/bin/env python3
"""The dry run against the card: planned and measured memory and time, for pairs of model and budget."""

import argparse
import json
import subprocess

from watch import watch

JOBS = [
    "--model resnet18 --budget min",
    "--model resnet18 --budget 2GiB",
    "--model resnet18",
    "--model resnet34 --budget 2GiB",
    "--model resnet34",
    "--model resnet50 --budget 1.125GiB --min-micro-batch 8",
    "--model resnet50 --budget min",
    "--model resnet50 --budget 2GiB",
    "--model resnet50 --budget 3GiB",
    "--model resnet101 --budget 3GiB",
    "--model resnet101",
    "--model resnet152 --budget 4GiB",
    "--model resnet152",
    "--model fusion --classes 21 --batch 10 --size 256 --budget 2GiB",
    "--model fusion3x3 --classes 21 --batch 10 --size 256 --budget 3GiB",
    "--model unet --classes 21 --batch 16 --size 512",
    "--model unet --classes 21 --batch 16 --size 512 --budget 4297MiB",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--snug", default="build/snug")
    parser.add_argument("--profile", default="h100", help="the built-in profile of the card that runs")
    parser.add_argument("jobs", nargs="*", default=JOBS, help="options of the command, as one word each")
    arguments = parser.parse_args()

    print("| Job | Offloaded MiB | Planned MiB | Measured MiB | Estimated ms | Measured ms | Arena over live peak |")
    for job in arguments.jobs:
        options = [*job.split(), "--json"]
        plan = json.loads(subprocess.check_output([arguments.snug, "plan", "--device", arguments.profile, *options]))
        run = watch([arguments.snug, "train", "--data=synthetic", "--lr=0.001", "--steps=24", *options], "cuda")
        measured_ms = json.loads(run.output.splitlines()[-1])["step_ms"]
        print(
            f"| `{job}` | {plan['offloaded_bytes'] >> 20:,} | {plan['peak_bytes'] >> 20:,} | {run.peak_mib:,} "
            f"| {plan['step_ms']:.1f} | {measured_ms:.1f} | {plan['arena_bytes'] / plan['live_peak_bytes'] - 1:.1%} |"
        )


if __name__ == "__main__":
    main()
