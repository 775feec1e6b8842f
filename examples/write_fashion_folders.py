#!/usr/bin/env python3
"""Writes Fashion-MNIST out as FOLDER/train/CLASS/*.png and FOLDER/val/CLASS/*.png. Needs Pillow."""

import argparse
import gzip
from pathlib import Path

from PIL import Image

CLASSES = ["t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot"]
SIDE = 28


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--idx", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    arguments = parser.parse_args()
    for part, stem in [("train", "train"), ("val", "t10k")]:
        pixels = gzip.decompress((arguments.idx / f"{stem}-images-idx3-ubyte.gz").read_bytes())[16:]
        labels = gzip.decompress((arguments.idx / f"{stem}-labels-idx1-ubyte.gz").read_bytes())[8:]
        for name in CLASSES:
            (arguments.folder / part / name).mkdir(parents=True, exist_ok=True)
        for number, label in enumerate(labels):
            image = Image.frombytes("L", (SIDE, SIDE), pixels[number * SIDE**2 : (number + 1) * SIDE**2])
            image.save(arguments.folder / part / CLASSES[label] / f"{number}.png")


if __name__ == "__main__":
    main()
