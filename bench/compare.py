#!/usr/bin/env python3
"""Runs PyTorch and then snug at each budget on the same device, and prints the ratios of speed and memory.

Memory is each whole process, measured from outside. For snug it is the peak from start to exit. For PyTorch it is what
it holds while it is timed, which leaves out the higher peak of its autotuning.
"""

import argparse
import json
import sys
from pathlib import Path

from watch import Watched, watch

HERE = Path(__file__).parent


def step_ms(run: Watched) -> float:
    return float(json.loads(run.output.splitlines()[-1])["step_ms"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options are passed on to snug.")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--model", default="resnet50")
    parser.add_argument("--batch", default="256")
    parser.add_argument("--size", default="224")
    parser.add_argument("--budgets", nargs="+", default=["none", "4GiB"], help="'none' means no limit")
    parser.add_argument("--snug", default=str(HERE.parent / "build" / "snug"), help="the command")
    args, passed_on = parser.parse_known_args()
    job = ["--device", args.device, "--model", args.model, "--batch", args.batch, "--size", args.size]

    peer = watch([sys.executable, str(HERE / "torch_step.py"), *job], args.device)
    print(f"{args.model}, batch {args.batch}, {args.size}x{args.size}, on {args.device}")
    print(f"{'':<20}{'ms':>9}{'MiB':>8}{'speed':>8}{'memory':>8}")

    def row(name: str, ms: float, mib: int) -> None:
        print(f"{name:<20}{ms:>9.2f}{mib:>8}{step_ms(peer) / ms:>7.2f}x{mib / peer.last_mib:>7.2f}x", flush=True)

    row("PyTorch", step_ms(peer), peer.last_mib)
    steps = "56" if args.device == "cuda" else "8"
    train = [args.snug, "train", *job, "--data", "synthetic", "--lr", "0.001", "--steps", steps, "--json", *passed_on]
    for budget in args.budgets:
        run = watch(train if budget == "none" else [*train, "--budget", budget], args.device)
        row("snug, no limit" if budget == "none" else f"snug, {budget}", step_ms(run), run.peak_mib)


if __name__ == "__main__":
    main()
