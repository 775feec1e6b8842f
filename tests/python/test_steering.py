"""What users read from a snug.Trainer, and change between its steps."""

import argparse

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from tiny import Twins, assert_close
from torch import nn

import snug

SETTINGS = argparse.Namespace(weights={"extra": 1.0})
calls = 0


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Net(nn.Module):
    shift = 0.0

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(5, 7), nn.LeakyReLU(inplace=True))
        self.head = nn.Linear(7, 3)
        self.temperature = 1.0
        self.unread = 0
        self.gain = torch.ones(3)
        self.register_buffer("offset", torch.zeros(3))

    def forward(self, x):
        self.width = x.shape[1]
        return self.head(self.body(x) + self.shift) / self.temperature * self.gain + self.offset


def pairs(*sizes):
    return [[torch.randn(size, 5), torch.randint(3, (size,))] for size in sizes]


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)


def test_values_that_the_model_reads_are_followed(monkeypatch):
    def loss(model, batch):
        scores = model(batch[0])
        return share * F.cross_entropy(scores, batch[1]) + SETTINGS.weights["extra"] * scores.square().mean()

    def change(write, *, plans=True):
        engine = twins.trainer._engine.trainer()
        write(twins.model), write(twins.twin)
        assert_close(twins.trainer.evaluate(batches[0]).loss, loss(twins.twin, batches[0]).item())
        twins.train(batches)
        assert (twins.trainer._engine.trainer() is not engine) == plans

    share, batches = 1.0, pairs(4, 3)
    twins = Twins(Net(), sgd, batches[0], loss=loss)
    twins.train(batches)
    change(lambda model: setattr(model, "unread", 1), plans=False)
    change(lambda model: setattr(model, "temperature", float("1")), plans=False)
    change(lambda model: model.offset[0].fill_(2), plans=False)
    change(lambda model: setattr(model, "offset", torch.arange(3.0)), plans=False)
    change(lambda model: setattr(model, "temperature", 2.0))
    change(lambda model: setattr(model, "shift", 0.5))
    change(lambda model: setattr(model.body[1], "negative_slope", 0.3))
    change(lambda model: model.gain.data.mul_(2))
    change(lambda _: monkeypatch.setitem(SETTINGS.weights, "extra", 0.1))
    share = 0.5
    twins.train(batches[:1])
    share = 0.25
    with pytest.warns(UserWarning, match=r"loss\.share keeps changing"):
        twins.train(batches[:1])
    twins.train(batches[:1])
    twins.model.head = nn.Linear(7, 3)
    with pytest.raises(snug.InputError, match=r"head\.weight was added, removed or replaced"):
        twins.trainer.step(batches[0])


def test_a_number_that_the_model_counts_up_itself_is_refused():
    def counting_in_the_model(model, batch):
        model.temperature += 1
        return model(batch[0]).mean()

    def counting_in_a_global(model, batch):
        global calls
        calls += 1
        return model(batch[0]).mean() / calls

    for loss, name in (counting_in_the_model, "model.temperature"), (counting_in_a_global, "calls"):
        with pytest.raises(snug.InputError, match=f"{name} at each call"):
            snug.Trainer(model := Net(), sgd(model), pairs(4)[0], loss=loss, device="cpu")


def test_parts_of_the_loss_and_inner_tensors_are_read():
    def loss(model, batch):
        scores = model(batch[0])
        parts = {"classes": F.cross_entropy(scores, batch[1]), "size": scores.square().mean()}
        return parts | ({"spread": scores.var(1).mean()} if model.training else {})

    batches = pairs(4, 3)
    twins = Twins(Net(), sgd, batches[0], loss=loss, watch=["body.0", "logits"], micro_batch=2)
    twins.train(batches)
    x = batches[1][0]
    evaluation = twins.trainer.evaluate(batches[1])
    expected = {name: part.item() for name, part in loss(twins.twin, batches[1]).items()}
    assert_close(evaluation.losses, {name: expected[name] for name in ("classes", "size")})
    assert_close(twins.trainer.step(batches[1]).losses, expected)
    assert_close(twins.trainer.watched("body.0"), twins.twin.body[0](x))
    assert_close(twins.trainer.watched("logits"), twins.twin(x))
    with pytest.raises(snug.InputError, match="cannot watch 'neck'"):
        snug.plan(twins.model, twins.optimizer, batches[0], watch=["neck"])


def test_an_optimizer_of_ones_own_trains_and_resumes():
    def factored(update):
        mean = update.state("mean").lerp_(update.gradient, 0.1)
        rows = update.state("rows", update.weight.shape[:1] + (1,) * (update.weight.dim() - 1))
        rows += update.gradient.square().sum_to_size(rows.shape)
        update.weight -= update.lr * (mean / (rows / update.step + 0.01).sqrt() + update.weight_decay * update.weight)

    def optimizer(model):
        groups = [{"params": model.body.parameters(), "lr": 0.3}, {"params": model.head.parameters()}]
        return snug.CustomOptimizer(groups, factored, lr=0.1, weight_decay=0.1)

    def halving(optimizer):
        return torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

    batches = pairs(4, 4, 3)
    twins = Twins(Net(), optimizer, batches[0], make_scheduler=halving, warm_up=pairs(4), clip=0.5)
    twins.train(batches)
    twins.trainer.write_back()
    assert_close(twins.optimizer.state_dict()["state"], twins.twin_optimizer.state_dict()["state"])


def test_a_contrastive_loss_is_never_split():
    def loss(model, batch):
        scores = F.normalize(model(batch[0])) @ F.normalize(model(batch[0].flip(1))).T * 5
        return F.cross_entropy(scores.T, torch.arange(len(scores))) + scores.clone().fill_diagonal_(0).mean()

    batches = pairs(6, 4, 1, 6)
    twins = Twins(Net(), sgd, batches[0], loss=loss, budget="min")
    twins.train(batches)
    assert twins.trainer.plan.micro_batches == [6]
    with pytest.raises(snug.InputError, match="cannot be split"):
        snug.plan(twins.model, twins.optimizer, batches[0], loss=loss, micro_batch=3, device="cpu")


@pytest.mark.parametrize("writer", ["snug", "torch"])
def test_tied_weights_load_back_under_each_name(snug_command, writer):
    def tied():
        shared = nn.Sequential(nn.Linear(5, 5), nn.BatchNorm1d(5))
        return nn.Sequential(shared, nn.Tanh(), shared, nn.Linear(5, 3))

    folder, model, (batch,) = snug_command.folder, tied(), pairs(8)
    if writer == "snug":
        snug.export(model, batch, folder / "model.pt2")
    else:
        torch.export.save(torch.export.export(model, (batch[0],)), folder / "model.pt2")
    safetensors.torch.save_file({"inputs": batch[0], "labels": batch[1]}, folder / "data.safetensors")
    job = {"model": "model.pt2", "data": "data.safetensors", "batch": 8}
    snug_command.json("train", **job, steps=2, save_weights="all.safetensors")
    saved = safetensors.torch.load_file(folder / "all.safetensors")
    model.load_state_dict(saved, strict=True)
    assert saved["0.1.num_batches_tracked"] == 4
    assert all(torch.equal(tensor, saved[name]) for name, tensor in model.state_dict().items())
    second = {name: tensor for name, tensor in saved.items() if not name.startswith("0.")}
    safetensors.torch.save_file(second, folder / "second.safetensors")
    for weights in "all.safetensors", "second.safetensors":
        (scores,) = snug_command.json("eval", **job, weights=weights)
        assert_close(scores["loss"], F.cross_entropy(model.eval()(batch[0]), batch[1]).item())
