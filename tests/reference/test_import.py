"""Imported models against the PyTorch models that they came from."""

import copy

import imported
import pytest
import torch
import torch.nn.functional as F
import torchvision
import transformers
from import_cases import (
    CASES,
    Case,
    across_the_batch,
    attention,
    bags,
    batch_norms,
    case_inputs,
    static_only,
    views,
    writes,
)
from torch import nn


def check(snug, model, data, program, plans=("2",), names=None):
    """Runs a short batch, by default in micro-batches of another size than the example's. Returns snug's results."""
    imported.save_case(snug.folder, program, data)
    inputs = {name: data[name] for name in names or data}
    theirs = imported.reference(copy.deepcopy(model), data, list(inputs))
    with torch.no_grad():
        evaluated = copy.deepcopy(model).eval()(**inputs)
    theirs["evaluation loss"] = imported.loss_of(evaluated, data)
    runs = imported.run_snug(snug.build, snug.folder, len(next(iter(data.values()))) + 1, plans)
    for ours in runs:
        error, where = imported.worst_error(ours, theirs)
        assert error < 1e-4, where
        if isinstance(evaluated, tuple):
            for place, output in enumerate(evaluated[1:]):
                name = f"output output_{place}" if place else "output logits"
                torch.testing.assert_close(ours[name], output.float(), rtol=1e-4, atol=1e-4, msg=name)
    return runs


def first(data, samples):
    return {name: tensor[:samples].clone() for name, tensor in data.items()}


class Function(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        self.layer = nn.Linear(4, 4)
        for name, part in parts.items():
            self.register_buffer(name, part) if isinstance(part, torch.Tensor) else self.add_module(name, part)

    def forward(self, x):
        return self.function(self.layer(x), self)


class Halved(nn.Module):
    def forward(self, x):
        return x / 2 if self.training else x


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.view_as(x)

    @staticmethod
    def backward(_, gradient):
        return -gradient


def reverse_gradient(x):
    return Reverse.apply(x)


def refusal(snug, model, dynamic=True):
    data = {"x": torch.randn(3, 4)}
    imported.save_case(snug.folder, imported.export(model, data, dynamic), data)
    with pytest.raises(imported.Refused) as refused:
        imported.run_snug(snug.build, snug.folder, 3, ["none"])
    return str(refused.value)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("function", CASES)
def test_ops(snug, function):
    model = Case(function)
    plan = "min" if function in (batch_norms, across_the_batch) else "2"
    check(snug, model, case_inputs(5), imported.export(model, case_inputs(3)), [plan])


@pytest.mark.parametrize("function, samples", [(views, 3), (static_only, 3), (bags, 3), (attention, 1)])
def test_a_static_export_serves_another_batch(snug, function, samples):
    model = Case(function)
    check(snug, model, case_inputs(5), imported.export(model, case_inputs(samples), dynamic=False))


@pytest.mark.parametrize("function", [writes, batch_norms])
def test_a_functional_export(snug, function):
    model = Case(function)
    check(snug, model, case_inputs(5), imported.export(model, case_inputs(3)).run_decompositions({}), ["none"])


def test_swin_splits_although_its_samples_share_an_axis_with_windows(snug):
    model = torchvision.models.SwinTransformer([2, 2], 8, [2], [2], [3, 3], stochastic_depth_prob=0, num_classes=5)
    data = {"x": torch.randn(5, 3, 14, 14), "labels": torch.randint(5, (5,))}
    program = imported.export(model, {"x": data["x"][:3].clone()}, dynamic=False)
    assert check(snug, model, data, program, names=["x"])[0]["micro-batches"] == 3


def test_a_decoder_with_tied_and_frozen_weights(snug):
    config = transformers.MistralConfig(
        vocab_size=30, hidden_size=16, intermediate_size=24, num_hidden_layers=1, num_attention_heads=4,
        num_key_value_heads=2, sliding_window=4, tie_word_embeddings=True, use_cache=False,
    )  # fmt: skip
    model = transformers.MistralForCausalLM(config)
    model.model.norm.weight.requires_grad = False
    ids = torch.randint(30, (4, 7))
    mask = (torch.arange(7) < torch.tensor([[7], [4], [6], [7]])).long()
    data = {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}
    ours, _ = check(snug, model, data, imported.export(model, first(data, 2)), ["none", "min"])
    assert "untrained model.norm.weight" in ours and "gradient lm_head.weight" not in ours


def test_an_activation_that_is_no_layer_of_the_model_is_not_taken_for_an_autograd_function(snug):
    activations = transformers.activations.ACT2FN
    model = Function(lambda y, m: m.held(activations["gelu"](y)).mean(), held=activations["gelu_new"])
    data = {"x": torch.randn(3, 4)}
    check(snug, model, data, imported.export(model, data))


def test_stochastic_depth_drops_whole_samples_and_stops_in_evaluation(snug):
    model = Function(lambda y, m: m.drop(y).sum(1).mean(), drop=torchvision.ops.StochasticDepth(0.25, "row"))
    data = {"x": torch.eye(4).repeat(100, 1)}
    imported.save_case(snug.folder, imported.export(model, first(data, 2)), data)
    whole, split = imported.run_snug(snug.build, snug.folder, 400, ["none", "150"])
    torch.testing.assert_close(whole["evaluation loss"], model.eval()(**data))
    kept = whole["gradient layer.weight"] * 400 * 0.75
    torch.testing.assert_close(kept, kept[:1].round().expand(4, 4), atol=1e-2, rtol=0)
    assert 270 < kept[0].sum() < 330
    torch.testing.assert_close(split["gradient layer.weight"], whole["gradient layer.weight"])


def test_every_unsupported_op_is_listed_with_its_module_and_line(snug):
    inner = Function(lambda y, m: torch.special.i0(y))
    text = refusal(snug, Function(lambda y, m: torch.lgamma(m.inner(y)).mean(), inner=inner))
    assert "special_i0 in inner: it is not supported" in text and "lgamma in the top module" in text
    assert "test_import.py:" in text and "return self.function(" in text


@pytest.mark.parametrize(
    "function, dynamic, reason",
    [
        (lambda y, m: F.cross_entropy(y @ y.T, torch.arange(y.shape[0])), False, "mixes the batch's samples"),
        (lambda y, m: (y @ y.T).flatten().mean(), True, "no multiple of their number"),
        (lambda y, m: (y[1:] - y[:-1]).mean(), False, "mixes the batch's samples"),
        (lambda y, m: (y * torch.arange(3)[:, None]).mean(), False, "mixes the batch's samples"),
        (lambda y, m: (y @ y.T, y), True, "its first output is no logits"),
        (lambda y, m: y.cumsum(0).mean(), True, "not supported in this form across the batch"),
        (lambda y, m: y.masked_scatter(y > 0, y.flip(1)).mean(), True, "across the batch"),
        (lambda y, m: F.embedding_bag(torch.arange(4), m.layer.weight, torch.tensor([0, 1])).mean(), True, "one size"),
        (lambda y, m: reverse_gradient(y).mean(), True, "autograd.Function"),
        (lambda y, m: m.inner(y).mean(), True, "depends on self.training"),
        (lambda y, m: y.sum() / y.shape[0], False, "may or may not follow the example's batch"),
        (lambda y, m: (y / y.shape[0]).sum(), False, "may or may not follow the example's batch"),
        (lambda y, m: y[y > 0].sum(), True, "depends on the data"),
        (lambda y, m: torch.cond(y.sum() > 0, torch.sin, torch.cos, (y,)).mean(), False, "branches on a tensor's data"),
        (lambda y, m: (y + torch.randn_like(y)).mean(), True, "adds an evaluation graph"),
    ],
)
def test_what_would_run_wrongly_is_refused(snug, function, dynamic, reason):
    assert reason in refusal(snug, Function(function, inner=Halved()), dynamic)


@pytest.mark.parametrize(
    "function",
    [
        lambda y, plane: F.max_unpool2d(*F.max_pool2d(plane, 2, return_indices=True), 2),
        lambda y, plane: F.grid_sample(plane, y.view(-1, 1, 2, 2), align_corners=False),
        lambda y, plane: plane.flatten(1).scatter_add(1, y.long(), y),
        lambda y, plane: plane.flatten(1).argmax(1) * y[:, 0],
    ],
)
def test_more_places_than_fp32_counts_are_refused(snug, function):
    model = Function(lambda y, m: function(y, y[:, :1, None, None].expand(-1, 1, 4096, 4098)).mean())
    assert "places among 16785408, and the limit is 2^24" in refusal(snug, model, False)


@pytest.mark.parametrize(
    "function",
    [
        lambda y, m: F.embedding((y[:, 0] * 0).long() + 4, m.layer.weight).mean(),
        lambda y, m: y.gather(1, (y * 0).long() - 1).mean(),
        lambda y, m: F.cross_entropy(y, (y[:, 0] * 0).long() + 4),
        lambda y, m: y.scatter_reduce(1, (y * 0).long() + 4, y, "amax").mean(),
        lambda y, m: y.masked_scatter((y * 0 + torch.arange(4)) < 1, y[:, :2]).mean(),
    ],
)
def test_a_computed_index_out_of_range_shows_in_the_loss(snug, function):
    data = {"x": torch.randn(3, 4)}
    imported.save_case(snug.folder, imported.export(Function(function), data), data)
    assert imported.run_snug(snug.build, snug.folder, 3, ["none"])[0]["loss"].isnan()
