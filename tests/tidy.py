"""Runs clang-tidy on each file alone, on every core: tidy.py BUILD_FOLDER FILE...

Half of a file's time would go to parsing outside headers. So files share precompiled headers. Each holds only what all
of its files include anyway, and so hides no missing include.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from pathlib import Path

from test_includes import headers_of

LIBRARIES = {"fmt/format.h", "gtest/gtest.h", "nlohmann/json.hpp"}
FEWEST_SHARERS = 16
# A precompiled header and its users must agree on these.
FLAGS = ["-O0", "-fPIC", "-fopenmp", "-std=c++20"]


def grouped(files: list[Path]) -> dict[frozenset[str], list[Path]]:
    """The files, by the headers that are precompiled for them. The largest sets that enough files share are taken."""
    left = {file: frozenset(h for h in headers_of(file) if "." not in h or h in LIBRARIES) for file in files}
    candidates = {a & b for a, b in combinations(set(left.values()), 2)} - {frozenset()}
    groups = {}
    for shared in sorted(candidates, key=lambda names: (len(names & LIBRARIES), len(names), sorted(names)))[::-1]:
        sharers = [file for file, names in left.items() if shared <= names]
        if len(sharers) >= FEWEST_SHARERS:
            groups[shared] = sharers
            left = {file: names for file, names in left.items() if file not in sharers}
    return groups | {frozenset(): list(left)}


def tidy(build: Path, files: list[Path], scratch: Path) -> bool:
    commands = json.loads((build / "compile_commands.json").read_text())
    words = {Path(command["file"]).resolve(): shlex.split(command["command"]) for command in commands}
    macros = {file: {word for word in own if word.startswith("-D")} for file, own in words.items()}
    # Such as the kernels, whose flags choose a processor and its arithmetic.
    apart = {file for file, own in words.items() if any(w.startswith(("-f", "-m")) and w not in FLAGS for w in own)}
    groups = grouped([file for file in files if file not in apart])
    groups[frozenset()] += [file for file in files if file in apart]

    def precompile(names: frozenset[str], group: list[Path]) -> list[str]:
        if not names:
            return []
        header = scratch / f"{files.index(group[0])}.pch"
        defined = set.intersection(*(macros.get(file, set()) for file in group))
        command = ["clang++-22", *FLAGS, *defined, "-fpch-instantiate-templates", "-xc++-header", "-", "-o", header]
        text = "".join(f"#include <{name}>\n" for name in sorted(names))
        subprocess.run(command, input=text, text=True, check=True)
        return [*FLAGS, "-include-pch", str(header)]

    def check(file: Path, flags: list[str]) -> bool:
        command = ["clang-tidy-22", "-p", build, "--quiet", *(f"--extra-arg={flag}" for flag in flags), file]
        return subprocess.run(command).returncode == 0

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        prepared = zip(groups.values(), pool.map(precompile, groups, groups.values()), strict=True)
        checks = [pool.submit(check, file, flags) for group, flags in prepared for file in group]
    return all(done.result() for done in checks)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        passed = tidy(Path(sys.argv[1]), [Path(name).resolve() for name in sys.argv[2:]], Path(folder))
    sys.exit(not passed)
