import json
import os
import subprocess
from pathlib import Path

import pytest

BUILD = Path(os.environ.get("SNUG_BUILD_DIR", Path(__file__).parent.parent / "build")).resolve()


class Snug:
    """Runs the command. `options` become flags: no_eval=True is --no-eval."""

    def __init__(self, folder):
        self.folder = folder
        self.build = BUILD

    def command(self, *words, **options):
        for name, value in options.items():
            words += ("--" + name.replace("_", "-"),) + (() if value is True else (value,))
        return [str(word) for word in (BUILD / "snug", *words)]

    def run(self, *words, **options):
        return subprocess.run(self.command(*words, **options), capture_output=True, text=True, cwd=self.folder)

    def json(self, *words, **options):
        done = self.run(*words, json=True, **options)
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.fixture
def snug(tmp_path):
    os.environ.setdefault("SNUG_CACHE_DIR", str(BUILD / "tests" / "cache"))
    return Snug(tmp_path)


@pytest.fixture(params=["cpu", "cuda"])
def device(request, snug):
    if request.param == "cuda" and not any(line["name"] == "cuda:0" for line in snug.json("devices")):
        pytest.skip("no GPU")
    return request.param
