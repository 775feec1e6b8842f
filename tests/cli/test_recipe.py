"""Moving averages, mixup, patience, normalisation, TensorBoard, other losses, masks, and tensors of any kind."""

import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import load_file, save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

JOB = {"device": "cpu", "data": "my photos", "size": 16, "batch": 8, "val_split": 0.2}


def same_tensors(one, other):
    one, other = load_file(one), load_file(other)
    return one.keys() == other.keys() and all(torch.equal(one[name], other[name]) for name in one)


def test_the_whole_recipe_survives_a_resume(small, photos, tmp_path):
    recipe = JOB | {"ema": 0.8, "mixup": 0.4, "optimizer": "adam", "lr": 0.02, "group": "*.bias:decay=0"}
    recipe |= {"weight_decay": 0.01, "mean": "0.5,0.4,0.3", "std": "0.5,0.5,0.5", "budget": "min"}
    whole = small.json("train", epochs=4, save_weights="whole", state="whole.state", **recipe)
    small.json("train", epochs=2, save_weights="parts", state="parts.state", tensorboard="board", **recipe)
    parts = small.json("train", epochs=4, state="parts.state")
    assert parts[-1]["epochs"] == whole[-1]["epochs"][2:]
    assert same_tensors(tmp_path / "whole", tmp_path / "parts")

    # What is saved is what was scored, and it brings its normalisation along.
    (score,) = small.json("eval", weights="parts", data="my photos", device="cpu")
    assert score["loss"] == pytest.approx(min(whole[-1]["epochs"], key=lambda e: (-e["accuracy"], e["loss"]))["loss"])
    (other,) = small.json("eval", weights="parts", data="my photos", device="cpu", std="0.2,0.2,0.2")
    assert other["loss"] != pytest.approx(score["loss"])

    board = EventAccumulator(str(tmp_path / "board")).Reload()
    assert [(e.step, e.value) for e in board.Scalars("train/loss")] == [
        (line["step"], pytest.approx(line["loss"])) for line in whole[:-1]
    ]
    assert len(board.Scalars("held_out/accuracy")) == 4


def test_an_average_that_would_learn_nothing_is_refused(small):
    refused = small.run("train", device="cpu", size=8, batch=4, steps=50, ema=0.999)
    assert refused.returncode == 2
    assert "95% the first step's weights; run longer, or use a decay of at most 0.91" in refused.stderr


def test_the_saved_weights_are_the_average(small, tmp_path):
    small.json("train", device="cpu", size=8, batch=4, steps=5, ema=0.5, save_weights="weights", state="state")
    weights, state = load_file(tmp_path / "weights"), load_file(tmp_path / "state")
    for name in ["fc.weight", "bn.running_var"]:
        (average,) = (tensor for key, tensor in state.items() if key.endswith(name + ".ema"))
        assert torch.equal(weights[name], average) and not torch.equal(average, state[name])


def test_patience_ends_a_run_that_has_stopped_improving(small, photos):
    stalled = JOB | {"lr": 1e-30, "freeze_norm": True, "patience": 2}
    assert len(small.json("train", epochs=9, state="state", **stalled)[-1]["epochs"]) == 3
    assert small.json("train", state="state")[-1].get("epochs", []) == []
    done = small.run("train", steps=3, no_save=True, **stalled)
    assert done.returncode == 2 and "counted in epochs" in done.stderr


def test_signals_train_score_and_predict_from_tensor_files(small, tmp_path):
    torch.manual_seed(0)
    signals = torch.randint(-3, 4, (200, 2, 9), dtype=torch.int16)
    targets = signals.double().mean(2) @ torch.randn(2, 3).double()
    save_file({"inputs": signals, "labels": targets}, tmp_path / "data.safetensors")
    save_file({"inputs": signals[:5].half()}, tmp_path / "new.safetensors")
    options = {"model": "signal_net", "data": "data.safetensors", "optimizer": "adam", "lr": 0.03, "batch": 32}
    epochs = small.json("train", device="cpu", epochs=15, val_split=0.2, save_weights="w", **options)[-1]["epochs"]
    (score,) = small.json("eval", device="cpu", weights="w", data="data.safetensors")
    assert score["samples"] == 40 and score["loss"] == pytest.approx(min(epoch["loss"] for epoch in epochs))
    assert score["loss"] < 0.3 * targets.var()

    w = load_file(tmp_path / "w")
    expected = F.linear(F.conv1d(signals[:5].float(), w["conv.weight"]).relu().mean(2), w["fc.weight"], w["fc.bias"])
    lines = small.json("predict", "new.safetensors", device="cpu", weights="w", batch=2)
    torch.testing.assert_close(torch.tensor([line["outputs"]["values"] for line in lines]), expected)
    small.json("predict", "new.safetensors", device="cpu", weights="w", batch=2, out="out")
    torch.testing.assert_close(load_file(tmp_path / "out")["values"], expected)
    assert small.run("predict", "new.safetensors", device="cpu", weights="w", out="new.safetensors").returncode == 2


def test_rows_keep_their_side_of_the_split_in_a_file_that_has_changed(small, tmp_path):
    torch.manual_seed(0)
    tensors = {"inputs": torch.randn(60, 2, 1500), "labels": torch.randn(60, 3)}
    save_file(tensors, tmp_path / "first")
    job = {"device": "cpu", "batch": 16}
    end = small.json("train", model="signal_net", data="first", val_split=0.2, save_weights="w", **job)[-1]
    save_file({name: tensor.flip(0).double() for name, tensor in tensors.items()}, tmp_path / "sorted")
    (score,) = small.json("eval", weights="w", data="sorted", **job)
    assert score["samples"] == 12 and score["loss"] == pytest.approx(end["epochs"][0]["loss"])
    tensors["inputs"][1:] = 0
    save_file(tensors, tmp_path / "other")
    assert not small.json("eval", weights="w", data="other", **job)[0]["held_out"]
    assert small.json("eval", weights="w", data="other", val_split=0.2, **job)[0]["samples"] == 12


@pytest.mark.parametrize("spoilt", ["inputs", "labels", "held_out.labels"])
def test_a_nan_in_the_data_is_named_and_the_run_goes_on_without_it(small, tmp_path, spoilt):
    tensors = {"inputs": torch.randn(20, 2, 9), "labels": torch.randn(20, 3)}
    tensors |= {"held_out." + name: tensor.clone() for name, tensor in tensors.items()}
    tensors[spoilt][7, 1] = torch.nan
    save_file(tensors, tmp_path / "data")
    done = small.run("train", model="signal_net", data="data", device="cpu", batch=4, epochs=2, state="state")
    assert done.returncode == 2 and f"holds nan in row 7 of '{spoilt}'" in done.stderr, done.stderr
    save_file({name: tensor.nan_to_num() for name, tensor in tensors.items()}, tmp_path / "data")
    *steps, _ = small.json("train", state="state")
    assert 1 < steps[0]["step"] <= 7 and steps[-1]["step"] == 10


def test_a_new_run_does_not_hide_an_earlier_ones_events(small, photos, tmp_path):
    for state in ["first", "second"]:
        small.json("train", state=state, tensorboard="board", **JOB)
    small.json("train", state="first", epochs=2)
    for folder, steps in [("board", 6), ("board/run-2", 3)]:
        assert len(EventAccumulator(str(tmp_path / folder)).Reload().Scalars("train/loss")) == steps


def test_a_tensor_file_names_its_classes_and_its_held_out_part(small, tmp_path):
    tensors = {"inputs": torch.randn(6, 3, 8, 8), "labels": torch.arange(6, dtype=torch.uint8) % 2}
    tensors |= {"held_out." + name: tensor[:4].clone() for name, tensor in tensors.items()}
    save_file(tensors, tmp_path / "d.safetensors", {"class_names": json.dumps(["no", "yes"])})
    summary = small.json("train", device="cpu", data="d.safetensors", batch=3, save_weights="w")[-1]
    assert summary["classes"] == ["no", "yes"] and np.sum(summary["confusion"]) == 4
    lines = small.json("predict", "d.safetensors", device="cpu", weights="w")
    assert [line["index"] for line in lines] == list(range(6)) and lines[0]["label"] in ("no", "yes")


def test_focal_and_dice_losses_follow_their_formulas(snug, tmp_path):
    torch.manual_seed(0)
    labels = torch.randint(3, (2, 16, 16))
    labels[0, :3] = -100
    save_file({"inputs": torch.randn(2, 3, 16, 16), "labels": labels}, tmp_path / "d.safetensors")
    job = {"device": "cpu", "data": "d.safetensors", "batch": 2}
    losses = {"focal": 0.5, "dice": 2, "class_weights": "1,2,3"}
    snug.json("train", model="unet", steps=2, save_weights="w", **job, **losses)
    snug.json("predict", "d.safetensors", device="cpu", weights="w", out="out")
    logits, weights = load_file(tmp_path / "out")["logits"], torch.tensor([1.0, 2, 3])
    miss = 1 - torch.exp(-F.cross_entropy(logits, labels, reduction="none"))
    focal = (miss**0.5 * F.cross_entropy(logits, labels, weights, reduction="none")).sum()
    target = (labels[:, None] == torch.arange(3)[:, None, None]).float()
    shares = logits.softmax(1) * (labels >= 0)[:, None]
    dice = 1 - ((2 * (shares * target).sum((2, 3)) + 1) / ((shares + target).sum((2, 3)) + 1)).mean()
    (score,) = snug.json("eval", weights="w", micro_batch=1, **job, **losses)
    assert score["loss"] == pytest.approx(float(focal / weights[labels[labels >= 0]].sum() + 2 * dice), rel=1e-5)


@pytest.mark.parametrize("resize", ["crop", "pad"])
def test_predicted_masks_are_upright_and_score_as_eval_says(snug, tmp_path, resize):
    random = np.random.default_rng(0)
    truths = []
    for folder in ["images", "masks"]:
        (tmp_path / "d" / folder).mkdir(parents=True)
    for number, (height, width) in enumerate([(30, 50), (41, 27), (24, 60), (33, 35)]):
        mask = np.zeros((height, width), np.uint8)
        mask[2 * number : height // 2, width // 3 :], mask[-9:, :12] = 1, 2
        picture = Image.fromarray(
            np.eye(3, dtype=np.uint8)[mask] * 150 + random.integers(99, size=(height, width, 3), dtype=np.uint8)
        )
        exif = Image.Exif()
        exif[274] = 6 if number == 0 else 1
        picture.rotate(90 if number == 0 else 0, expand=True).save(
            tmp_path / "d" / "images" / f"{number}.jpg", exif=exif
        )
        Image.fromarray(mask).save(tmp_path / "d" / "masks" / f"{number}.png")
        truths.append(mask)
    options = {"model": "unet", "size": 16, "batch": 4, "steps": 8, "lr": 0.05, "augment": "none", "resize": resize}
    snug.json("train", device="cpu", data="d", save_weights="w", **options)
    (score,) = snug.json("eval", device="cpu", data="d", weights="w")
    files = sorted((tmp_path / "d" / "images").iterdir())
    lines = snug.json("predict", *files, device="cpu", weights="w", out="out", overlay=True)

    masks = [Image.open(tmp_path / line["mask"]) for line in lines]
    assert [(mask.mode, mask.size[::-1]) for mask in masks] == [("P", truth.shape) for truth in truths]
    found, truth = (np.concatenate([np.ravel(mask) for mask in part]) for part in (masks, truths))
    assert len(set(found)) > 1
    ious = [((found == c) & (truth == c)).sum() / ((found == c) | (truth == c)).sum() for c in range(3)]
    assert score["iou"] == pytest.approx(ious, abs=1e-3)
    overlay, plain = np.asarray(Image.open(tmp_path / "out" / "1.overlay.png")), np.asarray(Image.open(files[1]))
    background = np.asarray(masks[1]) == 0
    assert np.array_equal(overlay[background], plain[background])

    for words, cause in [
        (["d/masks/0.png", "--out", "d/masks"], "0.png"),
        ([files[0], "d/masks/0.png", "--out", "o"], "both"),
        ([files[0], "--out", "d/masks"], "not a prediction"),
    ]:
        done = snug.run("predict", *words, device="cpu", weights="w")
        assert done.returncode == 2 and cause in done.stderr
    assert snug.json("predict", files[0], device="cpu", weights="w", out="out", overlay=True) == lines[:1]
