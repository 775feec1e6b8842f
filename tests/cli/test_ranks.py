"""Several ranks: under Open MPI on loopback, and in processes that the command starts itself."""

import json
import os
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import torch
from conftest import damage_pixels
from safetensors.torch import load_file

# As an option, the first setting would stop Open MPI 5, whose launcher takes no loopback.
MPIRUN = ["env", "OMPI_MCA_oob_tcp_if_include=lo", "mpirun", "--allow-run-as-root", "--oversubscribe"]
SMALL = {"size": 16, "batch": 7}


@pytest.fixture
def mpi(snug):
    if not (shutil.which("mpirun") and (snug.build / "tests" / "own_mpi").exists()):
        pytest.skip("no MPI")


@pytest.fixture(params=["mpirun", "own"])
def launcher(request):
    if request.param == "mpirun":
        request.getfixturevalue("mpi")
    return request.param


def ranked(snug, launcher, ranks, *words, **options):
    if launcher == "mpirun":
        return [*MPIRUN, "-n", str(ranks), *snug.command(*words, **options)]
    if options.get("device") == "cuda":
        return snug.command(*words, **options | {"device": "cuda:" + ",".join("0" * ranks)})
    return snug.command(*words, ranks=ranks, **options)


def run(snug, command):
    return subprocess.run(command, capture_output=True, text=True, cwd=snug.folder, timeout=300)


def lines_of(done):
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def children_of(process):
    listed = (path.read_text().split() for path in Path(f"/proc/{process.pid}/task").glob("*/children"))
    return sorted(int(child) for children in listed for child in children)


def start_training(snug, command):
    """Returns once the state of step 2 has been saved."""
    process = subprocess.Popen(command, cwd=snug.folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    for _ in range(4):
        assert process.stdout.readline(), process.stderr.read()
    return process


@pytest.mark.parametrize("ranks", [2, 3])
def test_the_library(snug, device, launcher, ranks):
    program = [str(snug.build / "tests" / "snug_rank_tests"), "cuda:0" if device == "cuda" else device]
    done = run(snug, [*MPIRUN, "-n", str(ranks), *program] if launcher == "mpirun" else [*program, str(ranks)])
    assert done.returncode == 0 and done.stdout.count("[  PASSED  ]") == ranks, done.stdout + done.stderr


def test_an_application_keeps_its_own_mpi(snug, mpi):
    done = run(snug, [*MPIRUN, "-n", "2", str(snug.build / "tests" / "own_mpi")])
    assert (done.returncode, done.stdout) == (0, "1\n"), done.stderr


@pytest.mark.parametrize(("ranks", "shard"), [(2, "always"), (3, "never")])
def test_ranks_give_the_weights_of_one_process_inside_their_budget(
    snug, tmp_path, photos, device, ranks, shard, request
):
    launcher = "own" if device == "cuda" else "mpirun"
    if launcher == "mpirun":
        request.getfixturevalue("mpi")
    # 21 samples in batches of 5 leave one for the last.
    job = {"device": device, "model": "resnet18", "size": 32, "batch": 5, "data": photos, "val_split": 0.3}
    job |= {"steps": 5, "freeze_norm": True, "precision": "fp32", "clip": 1}
    one = snug.json("train", save_weights="one", **job)
    options = {"json": True, "shard": shard, "budget": "min", "save_weights": "many", "state": "state", "log": "log"}
    many = lines_of(run(snug, ranked(snug, launcher, ranks, "train", **job, **options)))
    assert [line["loss"] for line in many[:-1]] == pytest.approx([line["loss"] for line in one[:-1]], rel=1e-4)
    assert many[-1]["confusion"] == one[-1]["confusion"]
    assert (many[-1]["ranks"], many[-1]["sharded"]) == (ranks, shard == "always")
    assert len(many[-1]["measured_peak_bytes_by_rank"]) == ranks
    assert many[-1]["measured_peak_bytes"] <= many[-1]["peak_bytes"]
    assert len((tmp_path / "log").read_text().splitlines()) == 6
    torch.testing.assert_close(load_file(tmp_path / "many"), load_file(tmp_path / "one"), atol=1e-6, rtol=1e-5)


def test_a_killed_rank_stops_the_others_and_the_state_resumes(small, tmp_path, device, launcher):
    job = SMALL | {"device": device, "freeze_norm": True, "precision": "fp32", "no_eval": True}
    saving = {"state": "state", "save_every": 0, "json": True}
    with start_training(small, ranked(small, launcher, 3, "train", steps=10**6, **job, **saving)) as process:
        os.kill(children_of(process)[-1], signal.SIGKILL)
        errors = process.communicate(timeout=30)[1]
    assert process.returncode != 0
    # Open MPI 5 may instead report the closed socket, and end the job itself.
    assert "signal 9" in errors or (launcher == "mpirun" and "Socket closed" in errors)
    assert launcher == "mpirun" or "is gone" in errors

    with open(tmp_path / "state", "rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    steps = json.loads(header["__metadata__"]["snug state"])["steps"] + 2
    resumed = ranked(small, launcher, 2, "train", steps=steps, save_weights="parts", **job, **saving)
    assert lines_of(run(small, resumed))[0]["step"] == steps - 1 >= 3
    small.json("train", steps=steps, save_weights="whole", **job)
    torch.testing.assert_close(load_file(tmp_path / "parts"), load_file(tmp_path / "whole"), atol=1e-4, rtol=1e-3)


def test_a_rank_that_hangs_is_given_up(small, device, launcher):
    options = SMALL | {"device": device, "steps": 10**6, "json": True, "timeout": 20 if device == "cuda" else 3}
    with start_training(small, ranked(small, launcher, 2, "train", **options)) as process:
        stuck = children_of(process)[-1]
        os.kill(stuck, signal.SIGSTOP)
        told = next(line for line in process.stderr if "snug:" in line and "loader" not in line)
        os.kill(stuck, signal.SIGKILL)
        process.communicate(timeout=30)
    assert process.returncode != 0 and f"within the timeout of {options['timeout']} s" in told


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_a_signal_to_the_launcher_stops_all_at_one_step(small, number):
    job = SMALL | {"device": "cpu", "state": "state"}
    with start_training(small, ranked(small, "own", 2, "train", steps=10**6, json=True, **job)) as process:
        process.send_signal(number)
        steps = json.loads(process.stdout.readlines()[-1])["steps"]
        assert process.wait() == 1 and process.stderr.read().count(f"stopped after step {steps} ") == 1
    assert small.json("train", steps=steps + 1, **job)[0]["step"] == steps + 1


def test_ranks_do_not_outlive_their_launcher(small):
    with start_training(small, ranked(small, "own", 2, "train", device="cpu", steps=10**6, json=True, **SMALL)) as own:
        own.kill()
        own.communicate(timeout=30)  # the pipes stay open while a rank lives


def test_a_launcher_that_inherits_sigchld_as_ignored_tells_of_failure(small):
    command = ranked(small, "own", 2, "train", device="cpu", budget="2MiB", **SMALL)
    done = subprocess.run(command, cwd=small.folder, preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN))
    assert done.returncode == 3


def test_one_ranks_bad_picture_ends_all_and_the_work_is_saved(small, tmp_path, photos, launcher):
    picture = photos / "a rose" / "7.jpg"
    damage_pixels(picture)
    job = {"device": "cpu", "size": 16, "batch": 4, "data": photos, "no_shuffle": True, "state": "state"}
    done = run(small, ranked(small, launcher, 2, "train", **job))
    assert done.returncode == 2 and done.stderr.count("7.jpg") == 1 and "rank 1: " in done.stderr
    assert small.json("train", skip_bad_images=True, **job)[0]["step"] == 2


def test_a_refusal_is_told_once(small, launcher):
    done = run(small, ranked(small, launcher, 2, "train", device="cpu", budget="2MiB", json=True, **SMALL))
    assert done.returncode == 3 and done.stderr.count("nothing fits") == 1
    assert json.loads(done.stdout)["fits"] is False


@pytest.mark.parametrize(
    ("other", "words"), [({"classes": 5}, "rank 1 has 'fc.weight' [5,8]"), ({"batch": "x"}, "'x'")]
)
def test_ranks_that_differ_are_refused(small, mpi, other, words):
    job = SMALL | {"device": "cpu"}
    # A shell chooses, as Open MPI 5.0.7 crashes on two commands.
    first, second = (shlex.join(small.command("train", **options)) for options in (job, job | other))
    choice = f"[ $OMPI_COMM_WORLD_RANK = 0 ] && exec {first}; exec {second}"
    done = run(small, [*MPIRUN, "-n", "2", "sh", "-c", choice])
    assert done.returncode == 2 and done.stderr.count(words) == 1


def test_a_launcher_of_another_mpi_is_named(small, mpi, monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "2")
    done = small.run("train", device="cpu", **SMALL)
    assert done.returncode == 2 and "2 processes were started, but MPI joined 1" in done.stderr
    assert small.json("train", device="cpu", ranks=1, steps=1, **SMALL)[-1]["steps"] == 1


def test_eval_counts_each_sample_once(small):
    small.json("train", steps=3, save_weights="weights", device="cpu", **SMALL)
    one, many = (small.json("eval", weights="weights", device="cpu", batch=9, ranks=ranks) for ranks in (1, 3))
    assert len(many) == 1 and many[0]["samples"] == 100 and many[0]["confusion"] == one[0]["confusion"]
    assert many[0]["loss"] == pytest.approx(one[0]["loss"], rel=1e-6)


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["train", "--device", "cuda:0,1", "--ranks", "3"], "--device names 2"),
        (["train", "--device", "cpu,cpu"], "not a list of GPUs"),
        (["train", "--device", "cuda:98,99"], "is not available"),
        (["train", "--ranks", "33"], "1 to 32"),
        (["verify", "--ranks", "2"], "on one device"),
        (["plan", "--ranks", "2", "--link", "fast"], "'fast'"),
    ],
)
def test_bad_options(small, words, reason):
    done = small.run(*words)
    assert done.returncode == 2 and done.stderr.count(reason) == 1


def test_8_ranks_hold_an_eighth_of_berts_state(snug):
    job = {"device": "h100", "model": "bert_base", "optimizer": "adamw", "batch": 64, "size": 128}
    job |= {"no_recompute": True, "no_offload": True}
    one, eight = (snug.json("plan", ranks=ranks, **job)[0] for ranks in (1, 8))
    assert eight["sharded"] and eight["master_and_optimizer_bytes"] <= 0.14 * one["master_and_optimizer_bytes"]
    assert sum(eight["breakdown"].values()) == eight["peak_bytes"]
    held = eight["master_and_optimizer_bytes"] + eight["weight_copy_bytes"]
    assert held == pytest.approx(eight["breakdown"]["weights"] + eight["breakdown"]["optimizer"], rel=1e-3)


def test_a_process_alone_needs_neither_library(snug):
    linked = subprocess.run(["ldd", snug.program], capture_output=True, text=True, check=True).stdout
    assert "libc.so" in linked and "libmpi" not in linked and "libnccl" not in linked
