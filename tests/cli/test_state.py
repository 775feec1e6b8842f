"""--state: a run is never lost."""

import json
import random
import signal
import subprocess
import time

import pytest
import torch
from safetensors.torch import load_file

JOB = {"device": "cpu", "size": 16, "batch": 8}


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_7_steps_and_13_under_another_budget_are_the_bits_of_20(snug, tmp_path, photos, device, optimizer):
    job = {
        "device": device,
        "model": "resnet18",
        "size": 64,
        "batch": 5,
        "data": photos,
        "val_split": 0.2,
        "optimizer": optimizer,
        "warmup": 10,
    }
    whole = snug.json("train", steps=20, save_weights="whole", log="whole.jsonl", **job)
    snug.json("train", steps=7, state="state", log="parts.jsonl", **job)
    rest = snug.json(
        "train", steps=20, state="state", budget="min", threads=1, save_weights="parts", log="parts.jsonl", **job
    )
    assert rest[:-1] == whole[7:-1] and rest[-1]["steps"] == 20
    assert (tmp_path / "parts").read_bytes() == (tmp_path / "whole").read_bytes()
    logs = [
        [line for line in (tmp_path / f"{name}.jsonl").read_text().splitlines() if "lr" in json.loads(line)]
        for name in ["whole", "parts"]
    ]
    assert logs[0] == logs[1] and len(logs[0]) == 20


def test_fifty_kills_lose_nothing(small, tmp_path):
    job = {"state": "state", "save_every": 0, "log": "log.csv", "json": True, **JOB}
    moments = random.Random(0)
    reached = 0
    for _ in range(50):
        with subprocess.Popen(small.command("train", steps=10**6, **job), cwd=tmp_path, stdout=subprocess.PIPE) as run:
            first = json.loads(run.stdout.readline())["step"]
            time.sleep(moments.uniform(0, 0.02))
            run.kill()
            assert reached <= first <= reached + 1
            reached = first + len(run.stdout.readlines())
    small.json("train", steps=reached + 1, save_weights="killed", state="state", log="log.csv", **JOB)
    small.json("train", steps=reached + 1, save_weights="whole", log="whole.csv", **JOB)
    assert (tmp_path / "killed").read_bytes() == (tmp_path / "whole").read_bytes()
    assert (tmp_path / "log.csv").read_text() == (tmp_path / "whole.csv").read_text()
    assert not list(tmp_path.glob("*.partial"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_finishes_the_step_and_saves(small, tmp_path, device, number):
    job = JOB | {"device": device, "state": "state"}
    command = small.command("train", steps=10**6, json=True, **job)
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        run.stdout.readline()
        run.send_signal(number)
        steps = json.loads(run.stdout.readlines()[-1])["steps"]
        assert run.wait() == 1 and f"stopped after step {steps} " in run.stderr.read()
    assert small.json("train", steps=steps + 1, **job)[0]["step"] == steps + 1


def test_a_state_resumes_in_another_precision_and_on_the_other_device(small, tmp_path, device):
    small.json("train", steps=12, save_weights="whole", **JOB)
    small.json("train", steps=4, state="state", **JOB)
    step = small.json("train", steps=8, state="state", **JOB | {"device": device, "precision": "fp16"})[0]
    assert (step["step"], step["loss_scale"]) == (5, 1024)
    assert (
        small.json("train", steps=12, state="state", save_weights="parts", precision="fp32", **JOB)[0]["loss_scale"]
        == 1
    )
    torch.testing.assert_close(load_file(tmp_path / "parts"), load_file(tmp_path / "whole"), atol=1e-3, rtol=1e-2)


def test_the_best_epoch_outlasts_a_stop(small, tmp_path):
    job = {"batch": 250, "lr": 0.1, "save_weights": "w", "state": "state"}
    first = small.json("train", epochs=3, **JOB | job)[-1]
    best = (tmp_path / "w").read_bytes()
    second = small.json("train", epochs=4, **JOB | job | {"lr": 10})[-1]
    assert [epoch["epoch"] for epoch in second["epochs"]] == [4]
    assert (second["epoch"], second["confusion"]) == (first["epoch"], first["confusion"])
    assert (tmp_path / "w").read_bytes() == best

    (tmp_path / "other").write_text("stale")
    assert small.json("train", state="state", save_weights="other")[-1]["epoch"] == first["epoch"]
    assert (tmp_path / "other").read_bytes() == best


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({"model": "resnet18"}, "its model is small_net, not resnet18"),
        ({"classes": 5}, "fc.weight is F32 [2,8] for [5,8]"),
        ({"size": 20}, "its input size is 16x16, not 20x20"),
        ({"batch": 4}, "its batch is 8, not 4"),
        ({"optimizer": "adamw"}, "another optimizer"),
        ({"freeze": "conv"}, "other layers were frozen"),
        ({"state": "weights"}, "not a training state"),
        ({"save_weights": "./state"}, "named for two"),
    ],
)
def test_another_runs_state_is_refused_and_left_alone(small, tmp_path, change, difference):
    small.json("train", steps=1, state="state", save_weights="weights", log="log", **JOB)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    done = small.run("train", steps=2, log="log", **JOB | {"state": "state"} | change)
    assert (done.returncode, done.stdout) == (2, "") and difference in done.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_state_serves_as_weights(small):
    small.json("train", steps=3, state="state", save_weights="weights", **JOB)
    scores = [small.json("eval", weights=name, device="cpu")[0]["loss"] for name in ["state", "weights"]]
    assert scores[0] == scores[1]
