"""A resume continues the same run, and a score means what it says."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

JOB = {"device": "cpu", "size": 16, "batch": 8, "threads": 1}


def refusal(done):
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    return done.stderr


def test_the_state_alone_resumes_with_every_option(small, tmp_path, photos):
    job = JOB | {"data": photos.name, "seed": 7, "val_split": 0.2, "lr": 0.003, "label_smoothing": 0.2, "clip": 0.1}
    job |= {"augment": "flip", "resize": "whole", "weight_decay": 0.1, "momentum": 0.5, "class_weights": "1,5,2"}
    job |= {"freeze_norm": True, "no_shuffle": True, "group": "fc:lr=0.1", "freeze": "conv", "budget": "min"}
    whole = small.json("train", epochs=3, save_weights="whole", log="whole.csv", **job)
    small.json("train", epochs=1, state="state", save_weights="parts", log="parts.csv", **job)
    small.folder = photos
    assert small.json("train", state="../state", epochs=3)[:-1] == whole[3:-1]
    for suffix in ["", ".csv"]:
        assert (tmp_path / f"parts{suffix}").read_bytes() == (tmp_path / f"whole{suffix}").read_bytes()

    assert small.json("train", state="../state", steps=10, lr=0.5, no_shuffle=True)[0]["lr"] == 0.5
    assert small.json("train", state="../state", steps=11)[0]["lr"] == 0.5
    for change, cause in [
        ({"seed": 8}, "its --seed is '7', not '8'"),
        ({"val_split": 0.3}, "its validation split is 0.2"),
        ({"resize": "pad"}, "its way to resize is whole, not pad"),
        ({"steps": 3}, "it has taken 11 steps"),
        ({"weights": "../whole"}, "did not start from the weights"),
    ]:
        assert cause in refusal(small.run("train", state="../state", **change))


def test_the_defaults_of_fine_tuning_outlast_the_weights_file(small, tmp_path, photos):
    small.json("train", data=photos, steps=1, save_weights="start", **JOB)
    job = JOB | {"data": photos, "weights": "start"}
    whole = small.json("train", steps=4, **job)
    small.json("train", steps=2, state="state", **job)
    (tmp_path / "start").unlink()
    assert small.json("train", steps=4, state="state")[:-1] == whole[2:-1]
    assert small.json("train", steps=5, state="state", lr=0.25)[0]["lr"] == 0.25


def test_a_copy_of_a_run_leaves_the_originals_files_alone(small, tmp_path):
    (tmp_path / "a").mkdir()
    small.json("train", steps=1, state="a/state", save_weights="a/w", log="log", **JOB)
    before = {name: (tmp_path / name).read_bytes() for name in ["a/w", "log"]}
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    shutil.copy(tmp_path / "a/state", tmp_path / "a/fork")
    assert small.json("train", steps=2, state="b/state")[-1]["weights"] == str(tmp_path / "b/w")
    assert "weights" not in small.json("train", steps=2, state="a/fork")[-1]
    assert {name: (tmp_path / name).read_bytes() for name in before} == before


def test_the_held_out_pictures_stay_held_out(small, tmp_path, photos):
    result = small.json("train", data=photos, val_split=0.3, seed=7, state="state", save_weights="w", **JOB)[-1]
    moved = photos.rename(tmp_path / "moved")
    for options in [{}, {"val_split": 0.3}]:
        (score,) = small.json("eval", data=moved, weights="w", **JOB | options)
        assert (score["held_out"], score["samples"]) == (True, 9)
        assert score["loss"] == pytest.approx(result["epochs"][0]["loss"])
    assert "trained on" in refusal(small.run("eval", data=moved, weights="w", val_split=0.5, **JOB))

    # Dividing what is left afresh would move pictures across.
    for file in moved.glob("*/[0-3].jpg"):
        file.unlink()
    (score,) = small.json("eval", data=moved, weights="w", **JOB)
    resumed = small.json("train", data=moved, state="state", steps=4)[-1]
    assert [sum(row) for row in resumed["confusion"]] == [sum(row) for row in score["confusion"]] != [2, 2, 2]

    for file in moved.glob("*/*.jpg"):
        file.write_bytes(file.read_bytes() + b"another picture")
    (score,) = small.json("eval", data=moved, weights="w", **JOB)
    assert (score["held_out"], score["samples"]) == (False, 18)


def test_test_labels_have_no_effect_on_the_weights(small, tmp_path, photos):
    shutil.copytree(photos, tmp_path / "set" / "train")
    shutil.copytree(photos / "a rose", tmp_path / "set" / "test" / "c 空")
    assert small.json("train", data="set", epochs=3, lr=0.05, save_weights="a", **JOB)[-1]["epoch"] == 3
    small.json("train", data="set", epochs=3, lr=0.05, save_weights="b", no_eval=True, **JOB)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_no_score_or_prediction_is_a_guess(small, tmp_path, photos):
    save_file({"inputs": np.ones((3, 3, 16, 16), "f4"), "labels": np.arange(3)}, tmp_path / "tensors")
    small.json("train", data="tensors", save_weights="raw", **JOB)
    small.json("train", data=photos, save_weights="w", **JOB)
    weights = load_file(tmp_path / "w")
    save_file(weights, tmp_path / "nameless")
    save_file(weights | {"fc.bias": np.full(3, np.nan, "f4")}, tmp_path / "nan")
    picture = photos / "c 空" / "0.jpg"
    for words in [("eval", "--data", photos), ("predict", picture)]:
        assert "needs --weights" in refusal(small.run(*words, **JOB))
        assert "random" in refusal(small.run(*words, weights="w", load="conv", **JOB))
        assert "tensor file" in refusal(small.run(*words, weights="raw", **JOB))
        assert small.json(*words, weights="raw", resize="whole", **JOB)
        done = small.run(*words, weights="nan", **JOB)
        assert (done.returncode, done.stdout) == (1, "") and "not finite" in done.stderr
    assert "the data's classes are upright, level" in refusal(small.run("eval", weights="w", **JOB))
    shutil.rmtree(photos / "a rose")
    assert "names no classes" in refusal(small.run("eval", data=photos, weights="nameless", **JOB))


def test_control_characters_never_reach_the_terminal(small, photos):
    (photos / "a rose").rename(photos / "a\x1b[31m\x9b31m")
    small.json("train", data=photos, save_weights="w", **JOB)
    text, line = (small.run("eval", *words, data=photos, weights="w", **JOB).stdout for words in [[], ["--json"]])
    assert "a?[31m?31m" in text and not set("\x1b\x9b") & set(text + line)
    assert json.loads(line)["classes"][0] == "a\x1b[31m\x9b31m"
