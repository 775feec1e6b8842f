"""--model FILE.pt2"""

import io
import json
import random
import zipfile

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn


def network():
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 4, 3, 2), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, nn.Dropout(0.1), nn.Linear(4, 3)).to(memory_format=torch.channels_last)


def exported(model, example):
    file = io.BytesIO()
    torch.export.save(torch.export.export(model, (example,)), file)
    return file.getvalue()


@pytest.fixture(scope="module")
def archive():
    return exported(network(), torch.randn(1, 3, 16, 16))


@pytest.fixture
def model(snug, archive):
    (snug.folder / "net.pt2").write_bytes(archive)
    return "net.pt2"


def rewritten(archive, ending, change):
    file = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(archive)) as old,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new,
    ):
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name.endswith(ending) else old.read(name))
    return file.getvalue()


def test_it_trains_on_pictures_and_pytorch_loads_the_weights(snug, model, photos):
    snug.json(
        "train", model=model, data=photos, batch=10, epochs=20, lr=0.05, save_weights="w.safetensors", device="cpu"
    )
    assert snug.json("eval", weights="w.safetensors", data=photos, device="cpu")[0]["accuracy"] > 0.9
    network().load_state_dict(load_file(snug.folder / "w.safetensors"))


@pytest.mark.parametrize("name", ["input", "inputs"])
def test_it_scores_tensors_with_the_weights_in_the_file(snug, model, name):
    x, labels = torch.randn(5, 3, 16, 16), torch.tensor([0, 1, 2, 1, 0])
    save_file({name: x, "labels": labels}, snug.folder / "data.safetensors")
    loss = snug.json("eval", model=model, data="data.safetensors", batch=4, device="cpu")[0]["loss"]
    assert loss == pytest.approx(nn.functional.cross_entropy(network().eval()(x), labels).item(), rel=1e-4)


@pytest.mark.parametrize("option", [{"size": 32}, {"classes": 4}, {"byte_images": True}])
def test_an_option_cannot_contradict_the_file(snug, model, option):
    done = snug.run("plan", model=model, device="cpu", **option)
    assert done.returncode == 2 and "--" + next(iter(option)).replace("_", "-") in done.stderr


def test_a_model_from_the_meta_device_plans_but_does_not_train(snug):
    (snug.folder / "meta.pt2").write_bytes(exported(network().to("meta"), torch.empty(2, 3, 16, 16, device="meta")))
    assert snug.json("plan", model="meta.pt2", device="rtx3060")[0]["peak_bytes"] > 0
    assert "meta device" in snug.run("train", model="meta.pt2", data="synthetic", batch=2, device="cpu").stderr


def pickled(archive):
    file = io.BytesIO()
    torch.save(network().state_dict(), file)
    return file.getvalue()


def with_flipped_weight(archive):
    return archive.replace(network()[6].weight.detach().numpy().tobytes(), bytes(48))


@pytest.mark.parametrize(
    "damage, reason",
    [
        (lambda archive: archive[: len(archive) // 2], "cut short"),
        (lambda archive: b"", "not a .pt2 file"),
        (pickled, "never reads"),
        (with_flipped_weight, "checksum"),
        (lambda a: rewritten(a, "model.json", lambda text: text[:-9]), "damaged"),
        (lambda a: rewritten(a, "model.json", lambda text: text + b" " * 2**27), "too large"),
        (lambda a: rewritten(a, "model.json", lambda text: text.replace(b'"major": 8', b'"major": 9')), "version 9"),
        (lambda a: rewritten(a, "config.json", lambda text: text.replace(b'kle": false', b'kle": true')), "is pickled"),
        (lambda a: rewritten(a, "weight_0", lambda data: data[:-4]), "too few"),
    ],
)
def test_a_bad_archive_is_refused_with_its_cause(snug, archive, damage, reason):
    (snug.folder / "bad.pt2").write_bytes(damage(archive))
    done = snug.run("train", model="bad.pt2", data="synthetic", batch=2, steps=1, device="cpu")
    assert done.returncode == 2 and reason in done.stderr and "bad.pt2" in done.stderr, done.stderr


def test_a_changed_graph_plans_or_is_refused(snug, archive):
    draws = random.Random(0)

    def places(tree):
        for key in tree if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ():
            if key not in ("metadata", "device"):
                yield tree, key
                yield from places(tree[key])

    def change(text):
        tree = json.loads(text)
        parent, key = draws.choice(list(places(tree["graph_module"]["graph"])))
        parent[key] = draws.choice([0, -1, 2, 7, 2**62, 0.5, None, [], {}, "input", [{"as_int": 3}], {"as_ints": [0]}])
        return json.dumps(tree)

    for _ in range(60):
        (snug.folder / "bad.pt2").write_bytes(rewritten(archive, "model.json", change))
        done = snug.run("plan", model="bad.pt2", batch=2, device="cpu")
        assert done.returncode in (0, 2), done.stderr
