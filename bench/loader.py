#!/usr/bin/env python3
"""Compares snug's loader with torchvision's on one core, and measures its memory. Run scripts/test first.

Speed is in images for each second of processor time, the best of three epochs over files in the page cache.
"""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import skimage.data
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import datasets, io
from torchvision.transforms import v2

PROGRAM = Path(__file__).parent.parent / "build" / "bench" / "load_images"
TO_INPUT = [
    v2.ToImage(),
    v2.ToDtype(torch.float32, scale=True),
    v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
]


def write_photos(folder: Path, width: int, height: int, count: int) -> int:
    """Mosaics of real photos, so that each pixel has a photo's detail. Returns a file's mean size."""
    samples = Path(skimage.data.__file__).parent
    photos = [Image.open(samples / f"{name}.png") for name in ("astronaut", "coffee", "motorcycle_left", "ihc")]
    (folder / "class").mkdir(parents=True)
    for number in range(count):
        path = folder / "class" / f"{number:08}.jpg"
        if number >= len(photos):
            path.hardlink_to(path.with_stem(f"{number % len(photos):08}"))
            continue
        mosaic = Image.new("RGB", (width, height))
        for tile, (x, y) in enumerate((x, y) for y in range(0, height, 375) for x in range(0, width, 500)):
            mosaic.paste(photos[(number + tile) % len(photos)], (x, y))
        mosaic.save(path, quality=90)
    return sum(path.stat().st_size for path in folder.glob("*/*")) // count


def run_snug(folder: Path, augment: str, epochs: int) -> list[dict[str, float]]:
    output = subprocess.check_output([PROGRAM, folder, augment, str(epochs)], env=os.environ | {"OMP_NUM_THREADS": "1"})
    return [json.loads(line) for line in output.splitlines()]


def time_torchvision(folder: Path, augment: str, decode: Callable[[str], Any]) -> float:
    steps = [v2.Resize(256), v2.CenterCrop(224)]
    if augment == "crop":
        steps = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()]
    data = datasets.ImageFolder(folder, v2.Compose(steps + TO_INPUT), loader=decode)
    speeds = []
    for _ in range(3):
        start = time.process_time()
        # With no workers, it is spared the cost of passing batches between processes.
        images = sum(len(labels) for _, labels in DataLoader(data, 16, shuffle=True))
        speeds.append(images / (time.process_time() - start))
    return max(speeds)


def main() -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        for width, height, count in ((500, 375, 512), (4000, 3000, 32)):
            folder = root / str(width)
            size = write_photos(folder, width, height, count)
            for augment in ("crop", "none"):
                epochs = run_snug(folder, augment, 3)
                ours = max(epoch["images_per_cpu_s"] for epoch in epochs)
                pil = time_torchvision(folder, augment, datasets.folder.pil_loader)
                tensors = time_torchvision(folder, augment, io.decode_image)
                print(
                    f"{width}x{height}, {size // 1024} KiB, augment {augment}: snug {ours:.1f}/s in "
                    f"{epochs[-1]['peak_bytes'] // 1024} KiB, torchvision with PIL {pil:.1f}/s, "
                    f"with decode_image {tensors:.1f}/s, {ours / max(pil, tensors):.1f}x"
                )
        for count, repeats in ((2000, 10), (20000, 2)):
            write_photos(root / f"{count} files", 500, 375, count)
            epochs = run_snug(root / f"{count} files", "crop", repeats)
            peaks = [epoch["peak_bytes"] // 1024 for epoch in epochs]
            print(f"{count} files: working_bytes {epochs[0]['working_bytes'] // 1024} KiB, peak KiB by epoch {peaks}")


if __name__ == "__main__":
    main()
