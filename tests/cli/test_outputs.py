"""Work is never lost, and an option means what was typed."""

import signal
import subprocess

import numpy as np
import pytest
from safetensors.numpy import save_file

JOB = {"device": "cpu", "size": 16, "batch": 8, "threads": 1}


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def tensors(tmp_path):
    save_file({"inputs": np.ones((2, 3, 16, 16), "f4"), "labels": np.arange(2)}, tmp_path / "t")


def test_a_run_that_names_no_file_gets_a_folder_of_its_own(small, tmp_path):
    small.json("train", steps=1, no_save=True, **JOB)
    small.json("train", steps=1, data="synthetic", **JOB)
    assert not list(tmp_path.iterdir())
    result = small.json("train", steps=1, **JOB)[-1]
    assert "snug-runs/" in small.run("train", steps=1, log="log", **JOB).stdout
    assert len(files_in(tmp_path / "snug-runs")) == 4
    assert small.json("eval", weights=result["weights"], **JOB)[0]["accuracy"] == result["accuracy"]
    assert small.json("train", steps=2, state=result["state"])[0]["step"] == 2


def test_no_output_replaces_an_input(small, tmp_path, photos, tensors):
    small.json("train", data=photos, steps=1, save_weights="w", **JOB)
    (tmp_path / "link").symlink_to("t")
    (tmp_path / "hard").hardlink_to(photos / "a rose" / "3.jpg")
    before = files_in(tmp_path)
    for command, options in [
        ("train", {"data": "t", "save_weights": "link"}),
        ("train", {"data": photos, "log": "hard"}),
        ("train", {"weights": "w", "svg": "./w"}),
        ("plan", {"data": "t", "html": "t"}),
        ("sweep", {"weights": "w", "svg": "w"}),
    ]:
        done = small.run(command, **JOB | options)
        assert done.returncode == 2 and "would replace the input" in done.stderr
    assert files_in(tmp_path) == before


def test_output_that_cannot_be_written_is_a_failure(small):
    with open("/dev/full", "w") as full:
        for command in [small.command("plan", **JOB), small.command("devices", json=True), small.command("--help")]:
            done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
            assert done.returncode == 1 and "cannot write standard output" in done.stderr


def test_a_closed_pipe_saves_and_nohup_goes_on(small, tmp_path):
    command = ["nohup", *small.command("train", steps=10**6, state="state", json=True, **JOB)]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        run.stdout.readline()
        run.send_signal(signal.SIGHUP)
        assert all('"lr"' in run.stdout.readline() for _ in range(1500))  # more than the pipe holds
        run.stdout.close()
        assert run.wait() == 1 and "'state' resumes after step" in run.stderr.read()


def test_weights_whose_folder_has_gone_are_saved_elsewhere(small, tmp_path):
    (tmp_path / "disk").mkdir()
    command = small.command("train", steps=10**6, save_weights="disk/w", json=True, **JOB)
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        run.stdout.readline()
        (tmp_path / "disk").rename(tmp_path / "gone")
        run.send_signal(signal.SIGTERM)
        error = run.communicate()[1]
    (weights,) = tmp_path.glob("snug-runs/*/*")
    assert run.returncode and f"the weights so far are in '{weights.relative_to(tmp_path)}'" in error
    assert small.json("eval", weights=weights, **JOB)


def test_words_are_read_in_any_case(small, photos):
    options = {"model": "small_net", "device": "cpu", "precision": "bf16", "optimizer": "adamw", "schedule": "cosine"}
    options |= {"augment": "flip", "resize": "pad", "class_weights": "balanced", "budget": "min", "fold": "never"}
    options |= {"size": "16x12", "shard": "never"}
    job = {"data": photos, "steps": 2, "batch": 8, "no_save": True}
    lower = small.json("train", group="fc:lr=1", **options | job)
    upper = small.json("train", group="fc:LR=1", **{name: word.upper() for name, word in options.items()} | job)
    assert upper[:-1] == lower[:-1]
    assert small.json("plan", data="Stripes", **JOB) and small.json("plan", data="SYNTHETIC", **JOB)


def test_a_links_rate_is_in_bytes_or_bits_as_typed(small):
    for rate, words in [(8e9, ["8GB", "8gb/S", "8GBps"]), (1e9, ["8Gb/s", "8gbit", "8Gbps"]), (2**30, ["1GiB"])]:
        assert {small.json("plan", ranks=2, link=word, **JOB)[0]["link_bytes_per_second"] for word in words} == {rate}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--save-weights", ""], "--save-weights is empty"),
        (["--freeze", " "], "--freeze is empty"),
        (["--state=", "--json"], "--state is empty"),
        (["--state", "--json"], "--state needs a value"),
        (["--data", "synthetic", "--val-split", "0.5"], "--val-split does not apply"),
        (["--data", "t", "--mean", "0.5,0.5,0.5"], "--mean does not apply"),
        (["--data", "my photos", "--std", "58,57,57"], "divide levels"),
        (["--val-split", "0.5"], "held-out part of its own"),
        (["--data", "t", "--resize", "pad"], "--resize does not apply"),
        (["--data", "synthetic", "--augment", "flip"], "--augment does not apply"),
        (["--data", "my photos", "--augment", "none", "--least-crop", "0.5"], "--least-crop does not apply"),
        (["--data", "my photos", "--augment", "zoom", "--resize", "pad"], "--augment does not apply"),
        (["--data", "synthetic", "--freeze", "conv", "--freeze", "bn", "--freeze", "fc"], "train"),
        (["--save-weights", "w", "--save-every", "5"], "--save-every needs --state"),
        (["--no-save", "--state", "s"], "excludes"),
        (["--lr", "0"], "nothing to learn"),
        (["--class-weights", "0,0"], "nothing to learn"),
        (["--label-smoothing", "1"], "nothing to learn"),
        (["--data", "synthetic", "--class-weights", "1,2,"], "'' is not a number"),
        (["--classes", "2000000000", "--class-weights", "balanced"], "the most is 16777216"),
    ],
)
def test_an_option_that_cannot_mean_what_it_says_is_refused(small, tmp_path, photos, tensors, words, cause):
    done = small.run("train", *words, **JOB)
    assert (done.returncode, done.stdout) == (2, "") and cause in done.stderr, done.stderr
    assert not (tmp_path / "snug-runs").exists()
