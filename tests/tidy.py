"""Runs clang-tidy on every core: tidy.py BUILD_FOLDER FILE...

Most of a file's time goes to its headers and their templates, so the files that the build unites are checked as one.
They are joined and not included, as some checks look only at the main file.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

SETTINGS = Path(__file__).parent.parent / ".clang-tidy"


@dataclass(frozen=True)
class Unit:
    files: tuple[Path, ...]
    flags: tuple[str, ...]


def units_of(build: Path, files: Iterable[Path]) -> list[Unit]:
    """Each of the files is in one. The largest come first, so that the cores end together."""
    left = {file.resolve() for file in files}
    units = []
    for command in json.loads((build / "compile_commands.json").read_text()):
        source = Path(command["file"])
        united = (
            re.findall(r'^#include "(.+)"', source.read_text(), re.M) if source.parent.name == "Unity" else [source]
        )
        if own := tuple(file for name in united if (file := Path(name).resolve()) in left):
            left -= set(own)
            words = shlex.split(command["command"])
            flags = [word for word in words[1 : words.index("-o")] if not word.startswith("-W")]  # they may be GCC's
            units.append(Unit(own, tuple(flags)))
    if left:
        raise SystemExit(f"{build} does not compile {', '.join(map(str, sorted(left)))}")
    return sorted(units, key=lambda unit: -sum(file.stat().st_size for file in unit.files))


def passes(unit: Unit) -> bool:
    lines = [(file, *line) for file in unit.files for line in enumerate(file.read_text().splitlines(), 1)]
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as joined:
        print(*(text for _, _, text in lines), sep="\n", file=joined, flush=True)
        command = ["clang-tidy-22", "--quiet", f"--config-file={SETTINGS}", joined.name, "--", *unit.flags]
        done = subprocess.run([*command, "-iquote", unit.files[0].parent], stdout=subprocess.PIPE, text=True)
    place = re.compile(rf"{re.escape(joined.name)}:(\d+)")
    print(place.sub(lambda found: "{}:{}".format(*lines[int(found[1]) - 1]), done.stdout), end="")
    return done.returncode == 0


if __name__ == "__main__":
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(passes, units_of(Path(sys.argv[1]), map(Path, sys.argv[2:]))))
    sys.exit(not all(passed))
