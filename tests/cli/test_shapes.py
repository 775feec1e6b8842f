"""Masks and several input sizes, from the command line."""

import subprocess

import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def scenes(tmp_path):
    """Landscape and portrait pictures with a red half, whose masks have an ignored first row."""
    for part, count in [("train", 5), ("val", 3)]:
        for number in range(count):
            mask = np.zeros((16, 24) if number % 2 else (32, 16), np.uint8)
            mask[8:] = 1
            picture = np.dstack([200 * mask, 0 * mask, 200 - 200 * mask])
            mask[0] = 255
            for kind, pixels in [("images", picture), ("masks", mask)]:
                (tmp_path / part / kind).mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(tmp_path / part / kind / f"{number}.png")
    return tmp_path


def test_masks_train_and_score_at_their_own_sizes(snug, scenes, device):
    job = {"device": device, "data": scenes, "batch": 2}
    *steps, last = snug.json("train", model="unet", size="16x32,32x16", save_weights="w", **job)
    assert [line["step"] for line in steps if "lr" in line] == [1, 2, 3]
    (score,) = snug.json("eval", weights="w", **job)
    assert score["samples"] == 15 * 24 + 2 * 31 * 16  # neither the first rows nor the padding
    assert len(score["recall"]) == 2 and score["mean_iou"] == pytest.approx(last["mean_iou"], abs=0.01)
    assert "labels each pixel" in snug.run("train", model="resnet18", size=16, **job).stderr


def test_several_sizes_resume_and_predict_in_order(small, photos, device):
    for file in sorted(photos.glob("*/*.jpg"))[::3]:
        Image.open(file).transpose(Image.ROTATE_90).save(file)
    job = {"device": device, "data": photos, "batch": 8, "size": "12x16,16x12"}
    small.json("train", epochs=2, save_weights="whole", **job)
    small.json("train", steps=3, state="state", **job)
    assert (
        "its input size is 12x16,16x12, not 12x16"
        in small.run("train", state="state", **job | {"size": "12x16"}).stderr
    )
    small.json("train", steps=2 * (3 + 2), state="state", save_weights="resumed", budget="min", **job)
    assert (small.folder / "whole").read_bytes() == (small.folder / "resumed").read_bytes()

    files = sorted(photos.glob("a*/*.jpg"))[:4]
    together = small.json("predict", *files, weights="whole", device=device)
    for file, line, size in zip(files, together, ["16x12", "12x16", "12x16", "16x12"], strict=True):
        (alone,) = small.json("predict", file, weights="whole", device=device, size=size, resize="pad")
        assert line["file"] == str(file) and line["logits"] == pytest.approx(alone["logits"], abs=0.01)


@pytest.mark.parametrize("size, message", [("32,32x32", "given twice"), ("32,", "not a size"), (",32", "not a size")])
def test_a_bad_list_of_sizes(snug, size, message):
    done = snug.run("plan", device="cpu", size=size)
    assert done.returncode == 2 and message in done.stderr


def test_the_detector_fits_in_1536_mib(snug):
    job = {"model": "fcos_resnet50_fpn", "device": "h100", "freeze_norm": True, "size": "800x1333"}
    assert snug.json("plan", batch=1, budget="1536MiB", **job)[0]["peak_bytes"] <= 1536 << 20


def test_the_fusion_example_fits_in_2_gib_and_trains_from_a_backbone(snug, scenes):
    program = snug.build / "examples" / "fusion"
    assert "budget    2048 MiB" in subprocess.check_output([program, "h100"], text=True)
    snug.json("train", device="cpu", data="synthetic", batch=1, size=32, steps=0, save_weights="resnet50")
    output = subprocess.check_output([program, "cpu", scenes, "resnet50", "32"], cwd=scenes, text=True)
    assert "epoch 3: mean IoU 0." in output and (scenes / "fusion.safetensors").exists()
