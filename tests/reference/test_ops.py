"""Each small line of the C++ case list, repeated in PyTorch in float64."""

import json
import subprocess

import pytest
import torch
import torch.nn.functional as F
from attention_twins import ATTENTION_TWINS
from conftest import BUILD
from dense_twins import DENSE_TWINS
from math_twins import MATH_TWINS
from order_twins import ORDER_TWINS
from sequence_twins import SEQUENCE_TWINS
from spatial_twins import SPATIAL_TWINS


def conv(**options):
    return lambda t: F.conv2d(t["x0"], t["conv.weight"], t.get("conv.bias"), **options)


def linear(t):
    return F.linear(t["x0"], t["fc.weight"], t.get("fc.bias"))


def batch_norm(t, x, scope=""):
    names = ("running_mean", "running_var", "weight", "bias")
    return F.batch_norm(x, *(t[f"{scope}bn.{name}"] for name in names), training=not t["freeze_norm"])


def norm(t):
    return batch_norm(t, t["x0"])


def widen(t, x, scope="", stride=1):
    return batch_norm(t, F.conv2d(x, t[scope + "conv.weight"], stride=stride), scope)


def fold_relu(t):
    return widen(t, batch_norm(t, t["x0"], "first.").relu()).relu()


def fold_blocks(t):
    y = (widen(t, t["x0"], "a.") + t["x1"]).relu()
    inner = F.conv2d(y, t["narrow.weight"])
    if "shortcut.conv.weight" not in t:
        return (widen(t, inner, "b.") + y).relu()
    return (widen(t, inner, "b.", 2) + widen(t, y, "shortcut.", 2)).relu()


def fold_depthwise(t):
    y = F.relu6(widen(t, F.relu6(norm(t)), "wide."))
    side = t["conv.weight"].shape[-1]
    return F.conv2d(y, t["conv.weight"], stride=side // 2, padding=side // 2, groups=y.shape[1])


def norm_relu(t):
    return norm(t).relu()


def norm_add_relu(t):
    return (norm(t) + t["x1"]).relu()


def norm_fan_out(t):
    y = norm_add_relu(t)
    return y * t["x1"] + y


def cross_entropy(t, smoothing=0.0, weighted=False):
    weight = torch.arange(t["x0"].shape[1]).double() % 4 if weighted else None
    return F.cross_entropy(t["x0"], t["labels"], weight, label_smoothing=smoothing)


REFERENCES = {
    "conv_1x1": conv(),
    "conv_1x1_odd": conv(),
    "conv_1x1_strided": conv(stride=2),
    "conv_3x3": conv(padding=1),
    "conv_3x3_strided_odd": conv(stride=2, padding=1),
    "conv_stem": conv(stride=2, padding=3),
    "conv_patches": conv(stride=4),
    "conv_dilated": conv(stride=(2, 3), padding=2, dilation=2),
    "conv_oblong": conv(stride=(1, 2), padding=(0, 2)),
    "conv_groups": conv(padding=1, groups=3),
    "conv_depthwise": conv(stride=2, padding=1, groups=8),
    "conv_depthwise_odd": conv(padding=1, groups=5),
    "conv_depthwise_5x5": conv(padding=(2, 1), groups=12),
    "conv_depthwise_7x7": conv(stride=2, padding=3, groups=8),
    "conv_shared": lambda t: F.conv2d(conv(padding=1)(t), t["conv.weight"], padding=1),
    "linear": linear,
    "linear_odd": linear,
    "norm": norm,
    "norm_rows": norm,
    "norm_relu": norm_relu,
    "norm_add": lambda t: norm(t) + t["x1"],
    "norm_add_relu": norm_add_relu,
    "norm_fan_out": norm_fan_out,
    "norm_relu6": lambda t: F.relu6(norm(t)),
    "norm_add_relu6": lambda t: F.relu6(norm(t) + t["x1"]),
    "norm_relu6_pool": lambda t: F.max_pool2d(F.relu6(norm(t)), 2),
    "norm_frozen_relu": norm_relu,
    "norm_frozen_fan_out": norm_fan_out,
    "conv_norm_odd": lambda t: batch_norm(t, conv(padding=1)(t)),
    "norm_pool": lambda t: F.max_pool2d(norm_relu(t), 3, 2, 1),
    "norm_pool_odd": lambda t: F.max_pool2d(norm_relu(t), 2, (2, 3)),
    "norm_pool_apart": lambda t: F.max_pool2d(norm_relu(t), 3, (3, 5), 1),
    "norm_pool_frozen": lambda t: F.max_pool2d(norm_relu(t), (2, 3), (1, 2), 1),
    "fold": lambda t: widen(t, t["x0"]),
    "fold_strided_odd": lambda t: widen(t, t["x0"], stride=2),
    "fold_relu": fold_relu,
    "fold_blocks": fold_blocks,
    "fold_blocks_strided": fold_blocks,
    "fold_depthwise": fold_depthwise,
    "fold_depthwise_strided": fold_depthwise,
    "max_pool": lambda t: F.max_pool2d(t["x0"], 3, 2, 1),
    "max_pool_odd": lambda t: F.max_pool2d(t["x0"], (2, 3)),
    "max_pool_wide": lambda t: F.max_pool2d(t["x0"], 17, 1),
    "avg_pool": lambda t: F.avg_pool2d(t["x0"], 3, 2, 1),
    "avg_pool_odd": lambda t: F.avg_pool2d(t["x0"], 2, 3),
    "global_avg_pool": lambda t: F.adaptive_avg_pool2d(t["x0"], 1),
    "relu": lambda t: t["x0"].relu(),
    "relu6": lambda t: F.relu6(t["x0"] * 5),
    "conv_separable": lambda t: F.conv2d(
        F.conv2d(t["x0"], t["depthwise.weight"], stride=2, padding=1, groups=8),
        t["pointwise.weight"],
        t["pointwise.bias"],
    ),
    "flatten": lambda t: t["x0"].flatten(1),
    "dropout": lambda t: t["x0"] * (t["snug y"] != 0).view_as(t["x0"]) / 0.7,  # with snug's mask
    "cast": lambda t: t["x0"] + (t["x0"].half() - t["x0"]).detach(),  # a parameter's gradient is not rounded
    "add": lambda t: t["x0"] + t["x1"],
    "add_broadcast": lambda t: t["x0"] + t["x1"],
    "add_parameter": lambda t: t["x0"] + t["p"],
    "multiply": lambda t: t["x0"] * t["x1"],
    "multiply_gate": lambda t: t["x0"] * t["x1"],
    "multiply_rows": lambda t: t["x0"] * t["p"],
    "multiply_scalar": lambda t: t["x0"] * t["p"],
    "sum": lambda t: t["x0"].sum(),
    "sum_axes": lambda t: t["x0"].sum((1, 2)),
    "mean": lambda t: t["x0"].mean(),
    "mean_axes": lambda t: t["x0"].mean((0, -1)),
    "cross_entropy": cross_entropy,
    "cross_entropy_pixels": cross_entropy,
    "cross_entropy_smooth": lambda t: cross_entropy(t, 0.1),
    "cross_entropy_weighted": lambda t: cross_entropy(t, weighted=True),
    "cross_entropy_smooth_weighted": lambda t: cross_entropy(t, 0.2, True),
}
REFERENCES |= ATTENTION_TWINS | DENSE_TWINS | MATH_TWINS | ORDER_TWINS | SEQUENCE_TWINS | SPATIAL_TWINS


@pytest.fixture(scope="module")
def cases():
    lines = subprocess.check_output([BUILD / "tests" / "dump_op_cases"], text=True).splitlines()
    return {case["name"]: case for case in map(json.loads, lines)}


def test_every_case_has_a_reference(cases):
    assert set(cases) == set(REFERENCES)


@pytest.mark.parametrize("name", REFERENCES)
def test_op_matches_pytorch(cases, name):
    def tensors(group):
        return {
            key: torch.tensor(values, dtype=torch.int64 if key == "labels" else torch.float64).reshape(shape)
            for key, (shape, values) in cases[name][group].items()
        }

    results = {key: torch.tensor(values, dtype=torch.float64) for key, values in cases[name]["results"].items()}
    weights = {key: weight.requires_grad_("grad " + key in results) for key, weight in tensors("weights").items()}
    operands = weights | {key: value + weights.get(key, 0) for key, value in tensors("inputs").items()}
    y = REFERENCES[name](operands | {"freeze_norm": cases[name]["freeze_norm"], "snug y": results["y"]})
    (y * operands["probe"]).sum().backward()

    expected = {"y": y} | weights | {"grad " + key: weight.grad for key, weight in weights.items()}
    for key, actual in results.items():
        if not key.endswith("_tracked"):
            assert (actual - expected[key].flatten()).norm() <= 2e-5 * expected[key].norm(), key
