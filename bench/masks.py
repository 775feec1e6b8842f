#!/usr/bin/env python3
"""Trains unet and fusion on Fashion-MNIST's photos with masks derived from them, and draws what they predict.

Each picture is one product at a random place on a blotchy ground. Its mask has the product's kind wherever it shows.
"""

import argparse
import gzip
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

SIDE = 36
# Clothes for the upper body, trousers, shoes and bags.
KIND_OF_LABEL = [1, 2, 1, 1, 1, 3, 1, 3, 4, 3]


def write_part(folder: Path, idx: Path, stem: str, count: int) -> None:
    photos = np.frombuffer(gzip.decompress((idx / f"{stem}-images-idx3-ubyte.gz").read_bytes()), np.uint8, offset=16)
    labels = gzip.decompress((idx / f"{stem}-labels-idx1-ubyte.gz").read_bytes())[8:]
    random = np.random.default_rng(0)
    for kind in ["images", "masks"]:
        (folder / kind).mkdir(parents=True)
    for number, photo in enumerate(photos.reshape(-1, 28, 28)[:count]):
        blotches = Image.fromarray(random.integers(0, 120, (4, 4, 3), np.uint8))
        picture = np.array(blotches.resize((SIDE, SIDE), Image.Resampling.BICUBIC))
        mask = np.zeros((SIDE, SIDE), np.uint8)
        top, left = random.integers(SIDE - 27, size=2)
        place, shows = np.s_[top : top + 28, left : left + 28], photo > 20
        picture[place][shows] = (photo[..., None] * random.uniform(0.6, 1, 3))[shows]
        mask[place][shows] = KIND_OF_LABEL[labels[number]]
        Image.fromarray(picture).save(folder / "images" / f"{number}.png")
        Image.fromarray(mask).save(folder / "masks" / f"{number}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains unet and fusion on masks derived from Fashion-MNIST.")
    parser.add_argument("--backbone", type=Path, help="a ResNet-50's weights, for fusion [random ones]")
    parser.add_argument("--pictures", type=int, default=3000)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--draw", type=Path, default=Path("masks.png"))
    parser.add_argument("--idx", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--snug", type=Path, default=Path(__file__).parent.parent / "build" / "snug")
    arguments = parser.parse_args()

    def snug(*words: object) -> Any:
        output = subprocess.check_output([arguments.snug, *map(str, words), "--json"])
        return json.loads(output.splitlines()[-1])

    with tempfile.TemporaryDirectory() as scratch:
        data, weights, out = (Path(scratch) / name for name in ["data", "weights", "out"])
        write_part(data / "train", arguments.idx, "train", arguments.pictures)
        write_part(data / "val", arguments.idx, "t10k", 1000)
        shown = [data / "val" / "images" / f"{number}.png" for number in range(9, 21)]
        rows = [[Image.open(file).copy() for file in shown]]
        recipe = "--size 64 --batch 16 --augment none --optimizer adamw --schedule cosine --dice 1 --budget 2GiB"
        recipe += f" --epochs {arguments.epochs}"
        for model, start in [("unet", []), ("fusion", ["--weights", arguments.backbone] if arguments.backbone else [])]:
            score = snug("train", "--model", model, *start, "--data", data, *recipe.split(), "--save-weights", weights)
            print(f"{model}: mean IoU {score['mean_iou']:.1%}, by class", *(f"{iou:.1%}" for iou in score["iou"]))
            snug("predict", "--weights", weights, "--out", out, "--overlay", *shown)
            rows.append([Image.open(out / f"{file.stem}.overlay.png").copy() for file in shown])
    sheet = Image.fromarray(np.vstack([np.hstack([np.asarray(picture) for picture in row]) for row in rows]))
    sheet.resize((2 * sheet.width, 2 * sheet.height), Image.Resampling.NEAREST).save(arguments.draw)


if __name__ == "__main__":
    main()
