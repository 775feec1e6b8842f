#!/usr/bin/env python3
"""Times imported models on a GPU: three against snug's built-in ones, and ten against PyTorch's best.

export [NAME...]    writes the .pt2 files, which are small as their random weights repeat; needs no GPU
plan [NAME...]      dry runs for an H100; needs no GPU
peer NAME           times PyTorch, and prints one line of JSON
commands [NAME...]  prints snug's command lines
all [NAME...]       compiles the peers at once, gives the card to each run in turn, and prints the tables
pick                applies the rule that chose the ten
"""

import argparse
import json
import os
import queue
import shlex
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
BUILT_IN = {
    "torchvision-resnet50": ["resnet50"],
    "torchvision-vit_b_16": ["vit_b_16"],
    "transformers-bert": ["bert_base", "--size", "128"],
}
PICKED = [
    *(f"torchvision-{name}" for name in ("regnet_y_400mf", "squeezenet1_1")),
    *(f"timm-{name}" for name in ("efficientvim_m1", "cpubone_nano", "cs3darknet_s", "convnext_atto")),
    *(f"transformers-{name}" for name in ("mobilevitv2", "t5", "beit", "pp_lcnet")),
]
MIB = 2**20

Row = dict[str, Any]


def used_mib() -> int:
    card = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    query = ["nvidia-smi", "--id=" + card, "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return int(subprocess.check_output(query))


def snug_command(args: argparse.Namespace, name: str, run: str, budget: str = "") -> list[str]:
    model = BUILT_IN[name] if run == "built in" else [str(args.folder / f"{name}.pt2")]
    timed = ["train", "--device", "cuda", "--data", "synthetic", "--lr", "0.00001", "--steps", "24"]
    job = ["--model", *model, "--batch", args.batch, "--optimizer", "adamw", "--json"]
    verb = ["plan", "--device", "h100"] if args.part == "plan" else timed
    return [args.snug, *verb, *job, *(["--budget", budget] if budget else [])]


def unlimited_runs(names: list[str]) -> list[tuple[str, str]]:
    return [(name, run) for name in names for run in ("imported", "built in")[: 1 + (name in BUILT_IN)]]


def run_snug(command: list[str]) -> Row:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        return {"error": done.stderr.strip()[:300]}
    last = json.loads(done.stdout.splitlines()[-1])
    return {"step_ms": last["step_ms"], "mib": last.get("measured_peak_bytes", last["peak_bytes"]) // MIB}


def peer(args: argparse.Namespace) -> None:
    idle = 0 if args.in_turn else used_mib()
    import imported_models

    def loaded() -> None:
        if args.in_turn:
            print("loaded", flush=True)

    def ready() -> None:
        if args.in_turn:
            print("ready", flush=True)
        if args.compile_only or (args.in_turn and not sys.stdin.readline()):
            sys.exit()

    row = imported_models.time_peer(args.names[0], int(args.batch), loaded, ready)
    print(json.dumps(row | {"mib": row["mib"] - idle}), flush=True)


class Peer:
    """A process that compiles in the background, and then waits for its turn on the card."""

    def __init__(self, args: argparse.Namespace, name: str, compiled: "queue.Queue[Peer]") -> None:
        self.name = name
        command = ["nice", "-n", "19", sys.executable, __file__, "peer", name, "--batch", args.batch, "--in-turn"]
        threads = {"TORCHINDUCTOR_COMPILE_THREADS": "4", "OMP_NUM_THREADS": "1"}
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=threads | dict(os.environ))
        self.loaded = threading.Event()
        threading.Thread(target=self._follow, args=(compiled,), daemon=True).start()

    def _line(self, start: str) -> str:
        assert self._process.stdout
        return next((line for line in self._process.stdout if line.startswith(start)), "")

    def _follow(self, compiled: "queue.Queue[Peer]") -> None:
        self._line("loaded")
        self.loaded.set()
        self._is_ready = bool(self._line("ready"))
        compiled.put(self)

    def time(self) -> Row:
        """Its memory is what the card gets back when it ends."""
        if self._is_ready:
            print(file=self._process.stdin, flush=True)
        row: Row = json.loads(self._line("{") or '{"error": "the peer failed"}')
        self._process.wait()
        return row | {"mib": row["mib"] - used_mib()} if "mib" in row else row


def print_tables(names: list[str], rows: dict[tuple[str, str], Row]) -> None:
    def cell(name: str, run: str, base: str = "") -> str:
        row = rows.get((name, run), {})
        if "step_ms" not in row:
            return "failed" if row else ""
        text = f"{row['step_ms']:.2f} ms, {row['mib']:,} MiB"
        if "step_ms" in rows.get((name, base), {}):
            speeds[run].append(rows[name, base]["step_ms"] / row["step_ms"])
            text += f", {speeds[run][-1]:.2f}x"
        return text

    speeds: dict[str, list[float]] = {"imported": [], "third": []}
    print("\n| Model | Built in | Imported |\n|---|---|---|")
    for name in (name for name in names if name in BUILT_IN):
        print(f"| `{name}` | {cell(name, 'built in')} | {cell(name, 'imported', 'built in')} |")
    speeds["imported"].clear()
    print("\n| Model | PyTorch's best | snug, no limit | snug, a third of PyTorch's memory |\n|---|---|---|---|")
    for name in (name for name in names if name not in BUILT_IN):
        print(f"| `{name}` | {cell(name, 'peer')} | {cell(name, 'imported', 'peer')} | {cell(name, 'third', 'peer')} |")
    if all(speeds.values()):
        means = [f"{statistics.geometric_mean(each):.2f}x, of {len(each)}" for each in speeds.values()]
        print(f"| Geometric mean | | {' | '.join(means)} |")


def run_all(args: argparse.Namespace, names: list[str]) -> None:
    """With `plan` there are no peers."""
    rows: dict[tuple[str, str], Row] = {}
    start = time.monotonic()

    def note(name: str, run: str, row: Row) -> None:
        rows[name, run] = row
        print(json.dumps({"model": name, "run": run, **row, "at_s": round(time.monotonic() - start)}), flush=True)

    compiled: queue.Queue[Peer] = queue.Queue()
    peers = [Peer(args, name, compiled) for name in names if name not in BUILT_IN and args.part == "all"]
    for each in peers:
        each.loaded.wait()  # a context that starts during a run would count as that run's memory
    for name, run in unlimited_runs(names):
        note(name, run, run_snug(snug_command(args, name, run)))
    for _ in peers:
        each = compiled.get()
        note(each.name, "peer", row := each.time())
        if "mib" in row:
            note(each.name, "third", run_snug(snug_command(args, each.name, "third", f"{row['mib'] // 3}MiB")))
    print_tables(names, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["export", "plan", "peer", "commands", "all", "pick"])
    parser.add_argument("names", nargs="*", metavar="NAME", help="LIBRARY-MODEL, as in timm-convnext_atto")
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "imported", help="of the .pt2 files")
    parser.add_argument("--snug", default=str(ROOT / "build" / "snug"), help="the command")
    parser.add_argument("--batch", default="256")
    parser.add_argument("--compile-only", action="store_true", help="the peer fills the compile cache and stops")
    parser.add_argument("--in-turn", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_intermixed_args()
    names = args.names or [*BUILT_IN, *PICKED]
    if args.part == "peer" and len(args.names) != 1:
        parser.error("peer takes one name")
    if args.part == "peer":
        peer(args)
    elif args.part == "commands":
        for name, run in unlimited_runs(names):
            print(shlex.join(snug_command(args, name, run)))
    elif args.part in ("plan", "all"):
        run_all(args, names)
    else:
        import imported_models

        args.folder.mkdir(parents=True, exist_ok=True)
        for name in imported_models.pick() if args.part == "pick" else names:
            if args.part == "export":
                imported_models.export(name, args.folder / f"{name}.pt2")
            print(name, flush=True)


if __name__ == "__main__":
    main()
