#!/usr/bin/env python3
"""Runs a command and measures its memory from outside: watch.py cuda|cpu COMMAND..."""

import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass


@dataclass
class Watched:
    output: str
    peak_mib: int
    last_mib: int  # held for the last moments, after any warm-up


def run(command: list[str]) -> tuple[str, int]:
    """The command's output, and the most memory in MiB that it had resident."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{output}failed: {' '.join(command)}")
    return output, usage.ru_maxrss // 1024


def watch(command: list[str], device: str) -> Watched:
    """On a GPU this samples the whole card every 5 ms, from start to exit, so nothing else may be using it."""
    if device == "cpu":
        output, resident = run(command)
        return Watched(output, resident, resident)

    card = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    query = ["nvidia-smi", "--id=" + card, "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    idle = int(subprocess.check_output(query))
    with tempfile.TemporaryFile("w+") as log, subprocess.Popen([*query, "--loop-ms=5"], stdout=log) as sampler:
        try:
            output, _ = run(command)
        finally:
            sampler.terminate()
            sampler.wait()
        log.seek(0)
        samples = [int(line) - idle for line in log if line.endswith("\n")]
    # The last level that held for 20 samples, since an exit frees memory in steps.
    steady = [mib for i, mib in enumerate(samples) if mib > 0 and samples[i : i + 20] == [mib] * 20]
    return Watched(output, max(samples), max(steady[-40:], default=max(samples)))


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in ("cuda", "cpu"):
        sys.exit(__doc__)
    watched = watch(sys.argv[2:], sys.argv[1])
    print(f"{watched.output}peak memory, measured from outside: {watched.peak_mib} MiB")
