"""What each command prints."""

import gzip
import json
import os
import pty
import re
import struct
import subprocess
from xml.etree import ElementTree

import pytest

SMALL = {"model": "resnet18", "batch": 8, "size": 32}
GIB = 1 << 30


def test_plan_reports_every_key_and_adds_up(snug):
    (plan,) = snug.json("plan", device="h100", budget="4GiB")
    assert plan["fits"] and plan["bit_equal"] and plan["micro_batches"] == [256]
    assert plan["minimum_budget_bytes"] <= plan["peak_bytes"] <= plan["budget_bytes"] == 4 * GIB
    assert plan["live_peak_bytes"] <= plan["arena_bytes"] < plan["peak_bytes"] < plan["unconstrained_peak_bytes"]
    assert min(plan["recomputed_ops"], plan["in_place_ops"], plan["step_ms"], plan["planning_ms"]) > 0
    assert plan["offloaded_bytes"] >= 0
    parts = {"weights", "gradients", "optimizer", "activations", "inputs", "workspace", "padding", "overhead"}
    assert set(plan["breakdown"]) == parts
    assert sum(plan["breakdown"].values()) == plan["peak_bytes"]


def test_plan_shows_each_technique_and_the_reserve(snug):
    text = snug.run("plan", device="h100", model="resnet18", micro_batch=64).stdout
    for part in ["FP16", "in-place", "recomputation", "micro-batches (4 x 64)", "reserve of 10%", "batch_norm"]:
        assert part in text


@pytest.mark.parametrize("profile", ["h100", "h200", "a100", "rtx4090", "rtx3060", "t4"])
def test_only_a_measured_card_is_not_marked_as_a_guess(snug, profile):
    done = snug.run("plan", device=profile, **SMALL)
    assert done.returncode == 0 and ("cautious guess" in done.stdout) == (profile not in ("h100", "h200"))


def test_a_share_is_of_the_whole_device(snug):
    total = next(line["total_bytes"] for line in snug.json("devices") if line["name"] == "h100")
    assert snug.json("plan", device="h100", budget="50%", **SMALL)[0]["budget_bytes"] == total // 2


def test_a_refusal_names_a_minimum_that_trains(snug, device):
    job = {"device": device, "data": "synthetic", "steps": 2, **SMALL}
    refused = snug.run("train", budget="20MiB", json=True, **job)
    assert refused.returncode == 3
    assert json.loads(refused.stdout)["fits"] is False
    minimum = refused.stderr.splitlines()[0].split(" is ")[-1]
    result = snug.json("train", budget=minimum, **job)[-1]
    assert result["measured_peak_bytes"] <= result["peak_bytes"] <= int(minimum.split()[0]) << 20


def test_training_learns_fashion_mnist_and_eval_agrees(snug, device):
    job = {"device": device, "model": "resnet18", "size": 16, "batch": 64}
    *steps, result = snug.json("train", steps=40, schedule="cosine", lr=0.02, save_weights="a b é.safetensors", **job)
    assert [line["step"] for line in steps] == list(range(1, 41))
    assert result["steps"] == 40 and result["step_ms"] > 0 and result["samples_per_s"] > 0
    assert result["accuracy"] > 0.6
    (score,) = snug.json("eval", weights="a b é.safetensors", **job)
    assert (score["accuracy"], score["samples"]) == (result["accuracy"], 10000)


def test_the_whole_process_stays_inside_a_cpu_budget(snug):
    job = {"device": "cpu", "model": "resnet50", "batch": 16, "size": 96, "data": "synthetic", "budget": "min"}
    (plan,) = snug.json("plan", **job)
    result = snug.json("train", steps=2, save_weights="w", **job)[-1]
    assert result["peak_bytes"] == plan["peak_bytes"]
    assert plan["peak_bytes"] - (100 << 20) < result["measured_peak_bytes"] <= plan["peak_bytes"]


def test_the_seed_decides_the_weights_and_the_threads_do_not(snug, tmp_path, monkeypatch):
    def weights(seed, threads):
        monkeypatch.setenv("OMP_NUM_THREADS", str(threads))
        snug.json("train", device="cpu", data="synthetic", steps=2, seed=seed, save_weights="w", **SMALL)
        return (tmp_path / "w").read_bytes()

    assert weights(1, 1) == weights(1, 3) != weights(2, 1)


@pytest.mark.parametrize(("name", "opener"), [("{}-idx{}-ubyte.gz", gzip.open), ("{}.idx{}-ubyte", open)])
def test_a_folder_of_idx_files_trains_for_whole_epochs(snug, tmp_path, name, opener):
    for part, count in [("train", 20), ("t10k", 5)]:
        with opener(tmp_path / name.format(part + "-images", 3), "wb") as file:
            file.write(struct.pack(">4I", 0x803, count, 6, 6) + bytes(i * 7 % 256 for i in range(count * 36)))
        with opener(tmp_path / name.format(part + "-labels", 1), "wb") as file:
            file.write(struct.pack(">2I", 0x801, count) + bytes(i % 10 for i in range(count)))
    result = snug.json("train", device="cpu", data=tmp_path, epochs=2, **SMALL)[-1]
    assert result["steps"] == 6 and "accuracy" in result


def test_sweep_goes_from_the_minimum_to_no_limit(snug, device):
    plans = snug.json("sweep", device=device, measure=True, points=3, steps=2, model="resnet18", batch=32, size=64)
    assert plans[0]["peak_bytes"] == plans[0]["minimum_budget_bytes"]
    assert plans[-1]["peak_bytes"] == plans[-1]["unconstrained_peak_bytes"]
    for plan in plans:
        assert plan["measured_step_ms"] > 0 and plan["measured_peak_bytes"] <= plan["peak_bytes"]


def test_the_drawings_are_well_formed_and_show_the_plan(snug, tmp_path):
    job = {"device": "h100", "model": "resnet18"}
    plans = snug.json("sweep", svg="curve.svg", **job)
    assert len(ElementTree.parse(tmp_path / "curve.svg").findall("{*}circle")) == len(plans)
    snug.json("plan", html="plan.html", budget="1500MiB", **job)
    page = (tmp_path / "plan.html").read_text()
    memory, arena, _ = (ElementTree.fromstring(svg) for svg in re.findall("<svg.*?</svg>", page, re.DOTALL))
    assert "budget 1500 MiB" in memory.itertext()
    assert any("layer1.0.conv1: conv2d [256,64,56,56]" in tip for tip in arena.itertext())


def test_fit_is_tight(snug):
    job = {"device": "h100", "model": "resnet18", "budget": "1GiB"}
    (fit,) = snug.json("fit", **job)
    assert [snug.run("plan", batch=fit["max_batch"] + more, **job).returncode for more in (0, 1)] == [0, 3]
    assert [snug.run("plan", size=fit["max_size"] + more, **job).returncode for more in (0, 1)] == [0, 3]
    assert snug.run("fit", **job | {"budget": "100MiB"}).returncode == 3


def test_verify_finds_no_difference_unless_batch_norm_is_split(snug, device):
    job = {"device": device, "model": "resnet18", "batch": 64 if device == "cuda" else 8, "budget": "min", "steps": 2}
    (whole,) = snug.json("verify", size=224 if device == "cuda" else 96, **job)
    assert whole["bit_equal"] and whole["max_difference"] == 0 and whole["recomputed_ops"] > 0
    (split,) = snug.json("verify", size=32, micro_batch=4, **job)
    assert not split["bit_equal"] and split["max_difference"] > 0


def test_auto_says_why_it_chose_the_cpu(snug, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert snug.run("plan", **SMALL).stderr.startswith("snug: using the CPU: ")
    assert [line["name"] for line in snug.json("devices") if not line["profile"]] == ["cpu"]


def test_a_terminal_gets_a_bar_and_a_pipe_gets_lines(snug):
    job = {"device": "cpu", "data": "synthetic", "steps": 3, **SMALL}
    reader, terminal = pty.openpty()
    subprocess.run(snug.command("train", **job), stdout=terminal, check=True)
    shown = os.read(reader, 1 << 16).decode()
    assert "\r[====  " in shown and all(part in shown for part in ["loss", "img/s", "MiB", " left"])
    piped = snug.run("train", **job).stdout
    assert "step 3/3" in piped and "\x1b" not in piped


def test_the_profile_covers_each_convolution(snug, device):
    profile = snug.json("train", device=device, data="synthetic", steps=1, profile=True, **SMALL)[-1]["profile"]
    convolutions = [op for op in profile if op["op"] == "conv2d"]
    assert len(convolutions) == 20
    assert all(min(op["ms"], op["bytes"], op["flops"], op["ceiling_ms"]) > 0 for op in convolutions)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_an_old_cards_kernels_agree_at_full_size(snug, device):
    job = {"device": device, "data": "synthetic", "steps": 2, "lr": 0.001, "budget": "4GiB"}
    for own, old in zip(snug.json("train", **job)[:2], snug.json("train", architecture=75, **job)[:2], strict=True):
        assert old["loss"] == pytest.approx(own["loss"], rel=0.01)


def test_examples_run(snug, tmp_path):
    dry_run = subprocess.check_output([snug.build / "examples" / "dry_run"], text=True)
    assert "budget    3072 MiB" in dry_run
    refused = subprocess.run([snug.build / "examples" / "train_resnet50", "100MiB"], capture_output=True, text=True)
    assert refused.returncode == 1 and "the smallest budget" in refused.stderr
