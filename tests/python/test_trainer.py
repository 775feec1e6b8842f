"""snug.Trainer against PyTorch's own training."""

import os
import pickle
import random
import re
import signal
import subprocess
import sys
import threading
import time

import pytest
import torch
import transformers
from conftest import BUILD
from tiny import SIZES, Twins, assert_close
from torch import nn

import snug


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def mlp():
    return nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 3))


def pairs(*sizes, shape=(5,)):
    return [[torch.randn(size, *shape), torch.randint(3, (size,))] for size in sizes]


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)


def groups(model, **other):
    return [
        {"params": model[0].parameters(), "lr": 0.03, "weight_decay": 0, **other},
        {"params": model[2].parameters()},
    ]


OPTIMIZERS = {
    "sgd": lambda model: torch.optim.SGD(groups(model, momentum=0.5), 0.1, 0.9, weight_decay=0.1, nesterov=True),
    "adam": lambda model: torch.optim.Adam(groups(model, eps=0.01), 0.01, weight_decay=0.1),
    "adamw": lambda model: torch.optim.AdamW(groups(model, betas=(0.8, 0.9)), 0.01, weight_decay=0.1),
}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_groups_schedulers_and_earlier_state_are_honoured(name):
    def one_cycle(optimizer):  # it moves the momentum too
        return torch.optim.lr_scheduler.OneCycleLR(optimizer, [0.05, 0.2], total_steps=8)

    batches = pairs(6, 6, 4, 1, 6)
    twins = Twins(mlp(), OPTIMIZERS[name], batches[0], make_scheduler=one_cycle, warm_up=pairs(6, 6), clip=0.5)
    twins.train(batches)
    twins.trainer.write_back()
    assert_close(twins.model.state_dict(), twins.twin.state_dict())
    assert_close(twins.optimizer.state_dict()["state"], twins.twin_optimizer.state_dict()["state"])


def test_batch_norm_short_batches_modes_and_evaluation(device):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    batches = pairs(4, 4, 3, shape=(3, 8, 8))
    twins = Twins(model, sgd, batches[0], device=device, precision=torch.float32)
    twins.train(batches)
    evaluation = twins.trainer.evaluate(batches[2])
    assert_close(evaluation.outputs["logits"], twins.twin.eval()(batches[2][0]))
    assert_close(evaluation.loss, twins.loss(twins.twin, batches[2]).item())
    model.eval()  # the statistics now stand still, in training too
    twins.train(batches[:1])
    model.load_state_dict(twins.trainer.state_dict(), strict=True)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(9, 4)
        self.frozen = nn.Linear(4, 4).requires_grad_(False)
        self.left_out = nn.Linear(4, 4)
        self.unused = nn.Linear(4, 4)
        self.head = nn.Linear(4, 9, bias=False)
        self.head.weight = self.table.weight

    def forward(self, ids):
        return self.head(self.left_out(self.frozen(self.table(ids))))


def test_tied_frozen_and_unused_weights_with_a_loss_of_ones_own():
    def loss(model, batch):
        scores = model(batch["tokens"]["ids"])
        return (batch["weights"] * (scores - batch["targets"]).square().mean((1, 2))).mean()

    def all_but_one(model):
        return torch.optim.AdamW([p for name, p in model.named_parameters() if "left_out" not in name], 0.05)

    batches = [
        {"tokens": {"ids": torch.randint(9, (n, 3))}, "targets": torch.randn(n, 3, 9), "weights": torch.rand(n)}
        | {"index": torch.arange(n)}
        for n in (4, 4, 2)
    ]
    twins = Twins(Tied(), all_but_one, batches[0], loss=loss, micro_batch=2)
    twins.train(batches)
    assert twins.trainer.plan.micro_batches == [2, 2]
    assert twins.model.left_out.weight.requires_grad


def test_a_language_model_that_checks_and_places_the_tokens_of_its_pictures():
    config = transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(**SIZES, image_size=16, patch_size=8),
        text_config=transformers.LlamaConfig(**SIZES, use_cache=False),
        vision_feature_layer=-1,
        image_token_id=259,
    )
    ids = torch.randint(259, (3, 9))
    for row, start in enumerate([0, 5, 2]):
        ids[row, start : start + 4] = 259
    batch = {"input_ids": ids, "pixel_values": torch.randn(3, 3, 16, 16), "labels": ids.masked_fill(ids == 259, -100)}
    Twins(transformers.LlavaForConditionalGeneration(config), sgd, batch, micro_batch=2).train([batch, batch])


def test_a_model_that_changes_with_the_batch_is_planned_again():
    def loss(model, batch):
        scores = model(batch[0]).mean(1) * (2 if batch[0].shape[1] > 3 else 1)
        return nn.functional.cross_entropy(scores, batch[1]) * (1 if scores.shape[0] >= 4 else 3)

    batches = pairs(4, shape=(2, 5)) + pairs(4, 3, shape=(6, 5)) + pairs(5, shape=(2, 5))
    Twins(mlp(), OPTIMIZERS["adamw"], batches[0], loss=loss).train(batches)


@pytest.mark.parametrize("loss_of", [lambda s: s.sum() / len(s), lambda s: s.sum()], ids=["divided", "summed"])
def test_short_batches_count_their_real_samples(loss_of):
    batches = pairs(4, 3, 1)
    twins = Twins(mlp(), sgd, batches[0], loss=lambda model, batch: loss_of(model(batch[0]) ** 2))
    twins.train(batches)


def test_weights_that_are_loaded_later_are_never_ignored():
    batches = pairs(4, 4)
    twins = Twins(mlp(), sgd, batches[0])
    for model in (twins.model, twins.twin):
        torch.manual_seed(1)
        model.load_state_dict(mlp().state_dict())
    twins.train(batches)
    twins.model.load_state_dict(twins.trainer.state_dict())
    twins.train(batches)
    twins.model.load_state_dict(mlp().state_dict())
    with pytest.raises(snug.InputError, match="its own, newer copy"):
        twins.trainer.step(batches[0])
    twins.trainer.load_state_dict(twins.twin.state_dict())
    twins.train(batches)


def test_layers_are_unfrozen_and_frozen_on_the_way_and_a_checkpoint_resumes():
    batches = pairs(4, 4)
    model = mlp()
    model[0].requires_grad_(False)
    twins = Twins(model, lambda model: torch.optim.AdamW(model[2].parameters(), 0.05), batches[0])
    twins.train(batches)
    for each, optimizer in (model, twins.optimizer), (twins.twin, twins.twin_optimizer):
        optimizer.add_param_group({"params": each[0].requires_grad_().parameters(), "lr": 0.01})
    twins.train(batches)
    assert_close(twins.trainer.gradient("0.weight"), twins.twin[0].weight.grad)

    twins.trainer.write_back()
    assert [state["step"] for state in twins.optimizer.state.values()] == [4, 4, 2, 2]
    twins.trainer = snug.Trainer(model, twins.optimizer, batches[0], device="cpu")
    twins.train(batches)
    for each in model, twins.twin:
        each[2].requires_grad_(False)
    twins.train(batches)


def test_the_moving_average_is_scored_and_saved():
    batches = pairs(4, 4, 4)
    twins = Twins(mlp(), sgd, batches[0], ema=0.5)
    average = torch.optim.swa_utils.AveragedModel(twins.twin, avg_fn=torch.optim.swa_utils.get_ema_avg_fn(0.5))
    for batch in batches:
        twins.train([batch])
        average.update_parameters(twins.twin)
        assert_close(twins.trainer.evaluate(batch, average=True).outputs["logits"], average(batch[0]))
    assert_close(twins.trainer.state_dict(average=True), average.module.state_dict())


def test_a_refusal_gives_a_budget_that_fits_and_a_failed_replanning_loses_nothing():
    def loss(model, batch):
        return model(batch[0]).square().mean()

    model, batches = mlp(), pairs(4, 4)
    with pytest.raises(snug.BudgetError) as refusal:
        snug.Trainer(model, sgd(model), batches[0], loss=loss, budget="1KiB", device="cpu")
    least = pickle.loads(pickle.dumps(refusal.value)).minimum_budget_bytes
    twins = Twins(model, sgd, batches[0], loss=loss, budget=least)
    assert twins.trainer.plan.peak_bytes <= least
    twins.train(batches)
    with pytest.raises(snug.BudgetError, match=r"planning again .* \[4, 100000, 5\]"):
        twins.trainer.step(pairs(4, shape=(100_000, 5))[0])
    twins.train(batches)


def test_a_model_on_the_meta_device_plans_as_the_real_one_does(snug_command):
    (batch,) = pairs(8)
    with torch.device("meta"):
        sketch = mlp()
    model = mlp()
    plan = snug.plan(sketch, sgd(sketch), batch, device="h100", budget="2GiB")
    assert plan.fits and plan.budget_bytes == 2 << 30 and sum(plan.breakdown.values()) == plan.peak_bytes
    assert "H100" in str(plan)
    snug.export(model, batch, snug_command.folder / "model.pt2")
    (line,) = snug_command.json("plan", model="model.pt2", batch=8, device="h100", budget="2GiB")
    assert line.keys() <= vars(plan).keys() and line["arena_bytes"] == plan.arena_bytes
    with pytest.raises(snug.InputError, match="meta device"):
        snug.Trainer(sketch, sgd(sketch), batch)


class Reverse(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.clone())
    backward = staticmethod(lambda _, gradient: -gradient)


def branching(model, batch):
    return model(batch[0]).sum() if batch[0].sum() > 0 else model(batch[0]).mean()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"loss": branching}, r"branches on a tensor's values.*test_trainer.py:\d+"),
        ({"loss": lambda model, batch: model(batch[0])}, r"one float, not .* \[.*3\]"),
        ({"loss": lambda model, batch: Reverse.apply(model(batch[0])).sum()}, "gradient of its own, Reverse"),
        ({"loss": lambda model, batch: model(batch[0]).sum() * random.random()}, "random numbers"),
        ({"loss": lambda model, batch: torch.special.i0(model(batch[0])).sum()}, "i0"),
        ({"loss": lambda model, batch: model(batch[0]).sum() / int(batch[0].shape[0])}, "fixes the number of samples"),
        ({"example": [torch.ones(4, 5), torch.ones(3)]}, r"inputs is \[4, 5\], labels is \[3\]"),
        ({"example": {"x": torch.ones(1, 5), "names": ["a"]}}, "a str at 'names.0'"),
        ({"optimizer": lambda model: torch.optim.RMSprop(model.parameters())}, "not .*RMSprop"),
        ({"optimizer": lambda model: torch.optim.Adam(model.parameters(), amsgrad=True)}, "amsgrad"),
        ({"optimizer": lambda _: sgd(mlp())}, "not the model's"),
        ({"budget": "4"}, "did you mean 4GiB"),
        ({"lr": 0.1}, "no option 'lr'"),
    ],
)
def test_what_cannot_be_trained_is_refused(changes, message):
    model = mlp()
    arguments = {"optimizer": sgd, "example": pairs(4)[0], "device": "cpu"} | changes
    with pytest.raises(snug.InputError, match=re.compile(message, re.S)):
        snug.Trainer(model, arguments.pop("optimizer")(model), **arguments)


def test_other_threads_run_during_a_step_and_ctrl_c_leaves_the_trainer_whole():
    model = nn.Sequential(nn.Linear(512, 512), nn.Linear(512, 3))
    (batch,) = pairs(2048, shape=(512,))
    trainer = snug.Trainer(model, sgd(model), batch, device="cpu")
    main = threading.get_ident()

    def interrupt_inside_the_library():
        while sys._current_frames()[main].f_code.co_name != "step":
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGINT)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so the thread runs only if the step lets it
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Thread(target=interrupt_inside_the_library, daemon=True).start()
            for _ in range(200):
                trainer.step(batch)
    finally:
        sys.setswitchinterval(interval)
        signal.signal(signal.SIGINT, handler)
    assert trainer.step(batch).loss > 0


def test_one_copy_of_each_cuda_library_is_loaded_when_snug_comes_first():
    """The other order is this process's."""
    script = "import snug; snug.Step; import torch; print(open('/proc/self/maps').read())"
    environment = os.environ | {"PYTHONPATH": str(BUILD / "python")}
    first = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True)
    assert snug.Step
    with open("/proc/self/maps") as own:
        for maps in (first.stdout, own.read()):
            assert "_snug" in maps
            for library in ("cudnn", "cublasLt", "nvrtc"):
                assert len(set(re.findall(rf"/\S*/lib{library}\.so\S*", maps))) == bool(torch.version.cuda)
