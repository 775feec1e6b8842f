"""From a folder of photos and pretrained weights to a model that predicts."""

import csv
import json
import os
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
import torch
import torchvision
from conftest import damage_pixels
from PIL import Image
from safetensors.torch import load_file, save_file

JOB = {"device": "cpu", "size": 16, "batch": 8}


@pytest.fixture
def pretrained(tmp_path):
    torch.manual_seed(0)
    weights = torchvision.models.resnet18().state_dict()
    save_file(weights, tmp_path / "pretrained")
    return weights


def test_a_new_head_learns_and_the_file_alone_predicts(snug, tmp_path, photos, pretrained, device):
    job = {"device": device, "model": "resnet18", "size": 32, "batch": 15, "data": photos, "resize": "whole"}
    frozen = [word for name in ["conv1", "bn1", "layer1", "layer2", "layer3"] for word in ["--freeze", name]]
    done = snug.run(
        "train", *frozen, "--freeze-norm", weights="pretrained", steps=12, lr=0.002, save_weights="tuned", **job
    )
    assert done.returncode == 0 and "a new head" in done.stderr and "fc.weight, fc.bias" in done.stderr

    tuned = load_file(tmp_path / "tuned")
    torchvision.models.resnet18(num_classes=3).load_state_dict(tuned, strict=True)
    for name, tensor in tuned.items():
        trained = name.startswith(("layer4", "fc")) and name.endswith(("weight", "bias"))
        assert torch.equal(tensor, pretrained[name]) != trained, name

    files = sorted(photos.glob("*/0.jpg"))
    lines = snug.json("predict", *files, weights="tuned", device=device)
    assert [(line["file"], line["label"]) for line in lines] == [(str(file), file.parent.name) for file in files]
    told = snug.json("predict", *files, weights="tuned", device=device, size=32, resize="whole")
    assert told == lines != snug.json("predict", *files, weights="tuned", device=device, resize="crop")
    assert f"{files[0]}: a rose " in snug.run("predict", files[0], weights="tuned", device=device).stdout


def test_only_training_takes_a_head_of_another_size(snug, photos, pretrained):
    done = snug.run("eval", model="resnet18", data=photos, weights="pretrained", classes=3, **JOB)
    assert done.returncode == 2 and "fc.weight is F32 [1000,512] for [3,512]" in done.stderr


def test_other_classes_of_the_same_number_get_a_new_head(small, photos):
    small.json("train", data=photos, steps=0, save_weights="w", **JOB)
    assert small.run("train", data=photos, steps=0, weights="w", **JOB).stderr == ""
    (photos / "a rose").rename(photos / "tulip")
    assert "a new head" in small.run("train", data=photos, steps=0, weights="w", **JOB).stderr


def test_weights_load_in_part_under_other_names(small, tmp_path):
    save_file({"stem.weight": torch.ones(8, 3, 3, 3), "other": torch.ones(1)}, tmp_path / "w")
    done = small.run("train", weights="w", load="conv=stem", steps=0, save_weights="end", **JOB)
    assert "bn.weight, bn.bias, fc.weight" in done.stderr
    assert load_file(tmp_path / "end")["conv.weight"].eq(1).all()
    assert "missing: nothing.weight" in small.run("train", weights="w", load="conv=nothing", **JOB).stderr
    assert "none under that name" in small.run("train", weights="w", load="con=stem", **JOB).stderr


def test_the_best_epoch_is_kept_and_every_epoch_logged(small, tmp_path, photos):
    # Held-out pictures under the wrong names make later epochs worse.
    shutil.copytree(photos, tmp_path / "set" / "train")
    shutil.copytree(photos / "a rose", tmp_path / "set" / "val" / "c 空")
    job = {"data": "set", "lr": 0.05, **JOB}
    *steps, result = small.json("train", epochs=5, save_weights="w", log="log.csv", svg="loss.svg", **job)
    best = max(result["epochs"], key=lambda epoch: (epoch["accuracy"], -epoch["loss"]))
    assert len(result["epochs"]) == 5 and result["epoch"] == best["epoch"] < 5

    (score,) = small.json("eval", weights="w", **job)
    assert (score["loss"], score["accuracy"]) == (best["loss"], result["accuracy"])
    assert score["classes"] == sorted(folder.name for folder in photos.iterdir())
    assert score["recall"] == [None, None, score["accuracy"]]
    assert [sum(row) for row in score["confusion"]] == [0, 0, 10]

    rows = list(csv.DictReader((tmp_path / "log.csv").read_text().splitlines()))
    assert [float(row["loss"]) for row in rows if row["loss"]] == pytest.approx([step["loss"] for step in steps])
    assert [row["step"] for row in rows if row["epoch"]] == ["4", "8", "12", "16", "20"]
    assert len(ElementTree.parse(tmp_path / "loss.svg").findall("{*}circle")) == 5


def test_a_held_out_folder_that_lacks_a_class_keeps_the_numbers(small, photos):
    result = small.json("train", data=photos, val_split=0.2, epochs=8, lr=0.1, save_weights="w", **JOB)[-1]
    assert result["confusion"] == [[2, 0, 0], [0, 2, 0], [0, 0, 2]]
    shutil.rmtree(photos / "a rose")
    (score,) = small.json("eval", data=photos, weights="w", device="cpu")
    assert score["confusion"] == [[0, 0, 0], [0, 2, 0], [0, 0, 2]]
    assert "c 空" in small.run("eval", data=photos, weights="w", device="cpu").stdout


def test_a_class_name_that_is_not_utf8_travels_too(small, photos):
    os.rename(photos / "a rose", os.fsencode(photos) + b"/caf\xe9")
    small.json("train", data=photos, steps=1, save_weights="w", **JOB)
    assert small.json("eval", data=photos, weights="w", device="cpu")[0]["samples"] == 30


def test_a_damaged_image_is_named_and_the_work_so_far_saved(small, tmp_path, photos):
    bad = photos / "c 空" / "9.jpg"
    damage_pixels(bad)
    job = {"data": photos, "no_shuffle": True, "state": "state", **JOB}
    done = small.run("train", save_weights="w", **job)
    assert done.returncode == 2 and str(bad) in done.stderr and (tmp_path / "w").exists()
    step, result = small.json("train", skip_bad_images=True, **job)
    assert (step["step"], result["skipped_images"]) == (4, 1)


def test_the_controls_reach_the_optimizer_and_the_loss(small, tmp_path):
    def run(*words, **options):
        steps = small.json("train", *words, steps=4, no_eval=True, save_weights="w", **JOB | options)[:-1]
        return steps, load_file(tmp_path / "w")

    plain, _ = run()
    for option in [
        {"optimizer": "adamw"},
        {"nesterov": True},
        {"clip": 0.01},
        {"label_smoothing": 0.1},
        {"class_weights": "1, 3"},
    ]:
        assert run(**option)[0][-1]["loss"] != plain[-1]["loss"], option
    assert [step["lr"] for step in run(schedule="step", drop_every=2, lr=1)[0]] == pytest.approx([1, 1, 0.1, 0.1])
    assert run(group="bn:lr=0,decay=0")[1]["bn.weight"].eq(1).all()


def test_balanced_weights_follow_the_folders(small, photos):
    for file in sorted((photos / "a rose").iterdir())[4:]:
        file.unlink()
    first = [
        small.json("train", data=photos, steps=1, class_weights=weights, **JOB)[0] for weights in ["balanced", "5,2,2"]
    ]
    assert first[0]["loss"] == pytest.approx(first[1]["loss"])


def test_a_slow_loader_is_blamed_and_counts_in_a_cpu_budget(small, tmp_path):
    for name in "ab":
        (tmp_path / "big" / name).mkdir(parents=True)
        Image.effect_noise((2000, 1500), 20).convert("RGB").save(tmp_path / "big" / name / "1.jpg", progressive=True)
    done = small.run("train", data="big", steps=21, budget="min", json=True, **JOB)
    result = json.loads(done.stdout.splitlines()[-1])
    assert done.stderr.count("the loader limits speed") == 1
    assert result["measured_peak_bytes"] <= result["peak_bytes"]


def test_the_example_cancels_resumes_and_predicts(snug, tmp_path, photos, pretrained):
    for file in photos.glob("*/[2-9].jpg"):
        file.unlink()
    command = [snug.build / "examples" / "fine_tune", "pretrained", photos, photos / "a rose" / "0.jpg", "1GiB"]
    first = subprocess.check_output([*command, "0"], cwd=tmp_path, text=True)
    assert "cancelled" in first and "3/3" not in first
    second = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "1/3" not in second and "3/3" in second
    assert second.splitlines()[-1].split(": ")[-1] in [folder.name for folder in photos.iterdir()]


def test_fusion_starts_from_a_resnet50s_file(snug, tmp_path):
    backbone = torchvision.models.resnet50().state_dict()
    save_file(backbone, tmp_path / "resnet50")
    job = {"model": "fusion", "data": "synthetic", "classes": 3, "steps": 0, **JOB}
    done = snug.run("train", weights="resnet50", save_weights="fusion", **job)
    assert done.returncode == 0 and "head.0.weight, head.1.weight" in done.stderr
    fusion = load_file(tmp_path / "fusion")
    assert torch.equal(fusion["stem.0.weight"], backbone["conv1.weight"])
    assert torch.equal(fusion["stages.3.2.conv3.weight"], backbone["layer4.2.conv3.weight"])
    assert snug.run("train", weights="fusion", **job).stderr == ""


def test_given_weights_the_defaults_suit_fine_tuning(small, photos):
    small.json("train", data=photos, steps=0, save_weights="w", **JOB)

    def steps(**options):
        return small.json("train", data=photos, weights="w", epochs=3, **JOB | options)[:-1]

    assert steps() == steps(optimizer="adamw", lr=0.001, schedule="cosine", warmup=2, least_crop=0.5)
    assert steps() != steps(least_crop=0.08)
    assert steps(lr=0.5) == steps(lr=0.5, optimizer="sgd", schedule="constant")
    assert "least crop" in small.run("train", data=photos, least_crop=2, **JOB).stderr
