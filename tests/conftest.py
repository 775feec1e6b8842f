import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

BUILD = Path(os.environ.get("SNUG_BUILD_DIR", Path(__file__).parent.parent / "build")).resolve()
sys.path.insert(0, str(BUILD / "python"))

# Under nohup the command would inherit an ignored hang-up, and the tests that send one would never end. A handler is
# not inherited.
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)


class Snug:
    """Runs the command. `options` become flags: no_eval=True is --no-eval."""

    def __init__(self, folder):
        self.folder = folder
        self.build = BUILD
        self.program = BUILD / "snug"

    def command(self, *words, **options):
        for name, value in options.items():
            words += ("--" + name.replace("_", "-"),) + (() if value is True else (value,))
        return [str(word) for word in (self.program, *words)]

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


@pytest.fixture
def snug_command(snug):
    """For the tests in which `snug` is the Python package."""
    return snug


@pytest.fixture
def small(snug):
    """The same command with a model that starts and saves in milliseconds."""
    snug.program = BUILD / "examples" / "own_command"
    return snug


@pytest.fixture
def photos(tmp_path):
    """Three classes, of ten pictures each, that differ in colour."""
    random = np.random.default_rng(0)
    for channel, name in enumerate(["a rose", 'b "лист", <i>', "c 空"]):
        folder = tmp_path / "my photos" / name
        folder.mkdir(parents=True)
        for number in range(10):
            pixels = random.integers(0, 100, (40, 50, 3), dtype=np.uint8)
            pixels[..., channel] += 150
            Image.fromarray(pixels).save(folder / f"{number}.jpg")
    return tmp_path / "my photos"


def damage_pixels(jpeg):
    """Leaves both ends whole, so that only decoding finds the fault."""
    jpeg.write_bytes(jpeg.read_bytes()[:700] + b"\xff\xd9")


@pytest.fixture(params=["cpu", "cuda"])
def device(request, snug):
    if request.param == "cuda" and not any(line["name"] == "cuda:0" for line in snug.json("devices")):
        pytest.skip("no GPU")
    return request.param
