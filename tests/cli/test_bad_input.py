"""Bad input gets one line that names the cause, and exit status 2."""

import gzip
import resource
import signal
import struct
import subprocess

import pytest
import torch
from safetensors.torch import save_file

JOB = {"device": "cpu", "model": "resnet18", "batch": 4, "data": "synthetic", "size": 32, "steps": 1}


def assert_refused(done, cause):
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.count("\n") == 1 and cause in done.stderr, done.stderr


@pytest.mark.parametrize(
    ("option", "value", "cause"),
    [
        ("model", "alexnet", "resnet50"),
        ("batch", 0, "--batch"),
        ("batch", "2.5", "--batch"),
        ("batch", 10**12, "the batch must be"),
        ("size", "0", "--size"),
        ("size", "32x", "--size"),
        ("size", 10**9, "2^42 elements"),
        ("classes", -1, "--classes"),
        ("budget", "0.5", "0.5GiB or 50%"),
        ("budget", "lots", "3GiB"),
        ("budget", "", "--budget is empty"),
        ("device", "tpu", "unknown device"),
        ("device", "cuda:99", "not available"),
        ("device", "h100", "for planning"),
        ("precision", "fp8", "--precision"),
        ("micro_batch", 0, "--micro-batch"),
        ("lr", "nan", "learning rate"),
        ("momentum", -1, "momentum"),
        ("steps", -1, "--steps"),
        ("steps", 10**18, "too large"),
        ("seed", 2**64, "too large"),
        ("workspace", "lots", "--workspace"),
        ("offload_limit", "lots", "--offload-limit"),
        ("epochs", 2, "excludes"),
        ("freeze", "nothing", "cannot freeze 'nothing'"),
        ("data", "nowhere", "nowhere"),
        ("data", ".", "holds no images"),
        ("weights", "nowhere", "No such file"),
        ("weights", ".", "is a folder with no model.safetensors"),
        ("save_weights", "no/such/folder", "cannot write"),
        ("save_weights", ".", "cannot write"),
        ("state", "no/such/folder", "cannot write"),
        ("log", "no/such/folder", "cannot write"),
        ("svg", "no/such/folder", "cannot write"),
        ("group", "fc", "like fc:lr="),
        ("group", "fc:lr=fast", "'fast' is not a number"),
        ("group", "nothing:lr=1", "'nothing' is empty"),
        ("class_weights", "1,2", "class weights"),
        ("class_weights", "balanced", "counts its classes"),
        ("drop_every", 3, "--schedule step"),
        ("augment", "mixup", "--augment"),
        ("colour", "red", "--colour"),
    ],
)
def test_a_bad_option(snug, option, value, cause):
    assert_refused(snug.run("train", **JOB | {option: value}), cause)


def test_no_command_or_an_unknown_one(snug):
    assert_refused(snug.run(), "name a command")
    assert_refused(snug.run("fly"), "fly")


def test_whole_numbers_are_decimal_and_a_seed_has_64_bits(small):
    (plan,) = small.json("plan", device="cpu", size=16, batch="010", seed=2**64 - 1)
    assert plan["micro_batches"] == [10]


def test_unknown_data_is_answered_with_the_programs_own(small):
    assert_refused(small.run("plan", device="cpu", data="strips"), "stripes")


def test_an_absent_gpu(snug, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert_refused(snug.run("train", device="cuda"), "not available")


def with_header(text):
    return lambda good: struct.pack("<Q", len(text)) + text + bytes(64)


@pytest.mark.parametrize("option", ["weights", "data"])
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda good: b"", "not a safetensors file"),
        (lambda good: good[:20], "cut off"),
        (lambda good: good[:-1], "cut off"),
        (lambda good: b"PK\x03\x04" + good, "torch.save"),
        (lambda good: b"version https://git-lfs", "not a safetensors file"),
        (with_header(b"{nonsense"), "damaged"),
        (with_header(b'{"a":{"dtype":"F32","shape":[3],"data_offsets":[0,8]}}'), "damaged"),
        (with_header(b'{"a":{"dtype":"F32","shape":[-1,-2],"data_offsets":[0,8]}}'), "damaged"),
        (with_header(b'{"a\\nb":{"dtype":"F32","shape":[2],"data_offsets":[8,0]}}'), "damaged"),
    ],
)
def test_a_damaged_safetensors_file(snug, tmp_path, option, damage, cause):
    path = tmp_path / "file.safetensors"
    save_file({"inputs": torch.zeros(2, 3, 32, 32), "labels": torch.zeros(2).long()}, path)
    path.write_bytes(damage(path.read_bytes()))
    assert_refused(snug.run("train", **JOB | {option: path}), cause)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"labels": None}, "no tensor 'labels'"),
        ({"labels": torch.tensor([0, 1, 2])}, "2 inputs but 3 labels"),
        ({"labels": torch.tensor([0, -1])}, "label -1"),
        ({"labels": torch.tensor([0, 10])}, "10 classes"),
        ({"labels": torch.zeros(2)}, "integers"),
        ({"labels": torch.zeros(2, 10).long()}, "'labels' is [10]"),
        ({"inputs": torch.zeros(2, 32, 32, 3)}, "[3,height,width]"),
        ({"inputs": torch.zeros(2, 3, 16, 16)}, "16x16"),
        ({"inputs": torch.zeros(0, 3, 32, 32)}, "no samples"),
    ],
)
def test_data_that_does_not_fit(snug, tmp_path, change, cause):
    tensors = {"inputs": torch.zeros(2, 3, 32, 32), "labels": torch.tensor([0, 1])} | change
    save_file({name: tensor for name, tensor in tensors.items() if tensor is not None}, tmp_path / "d")
    assert_refused(snug.run("train", **JOB | {"data": "d", "classes": 10}), cause)


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        (gzip.compress(struct.pack(">4I", 0x803, 2, 2, 2) + bytes(8), mtime=0)[:-6], "damaged"),
        (struct.pack(">4I", 0x803, 2, 2, 2) + bytes(7), "cut off"),
        (struct.pack(">4I", 0x803, 3, 2, 2) + bytes(12), "2 labels for 3 images"),
        (b"<html>not found</html>", "not an IDX file"),
    ],
)
def test_damaged_idx_files(snug, tmp_path, images, cause):
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(images)
    (tmp_path / "train-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, 2) + bytes(2))
    assert_refused(snug.run("train", **JOB | {"data": "."}), cause)


@pytest.mark.parametrize("command", ["train", "eval", "plan"])
def test_weights_of_another_model_are_listed(snug, command):
    snug.json("train", save_weights="w", **JOB)
    assert_refused(snug.run(command, weights="w", **JOB | {"model": "resnet34"}), "missing: layer1.2.conv1.weight")


def test_a_full_disk_leaves_the_earlier_file_whole(snug, tmp_path):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    (tmp_path / "w").write_text("earlier")
    command = snug.command("train", save_weights=tmp_path / "w", **JOB)
    done = subprocess.run(command, preexec_fn=limit_file_size, capture_output=True, text=True)
    assert done.returncode == 1 and "cannot write" in done.stderr
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("w", "earlier")]
