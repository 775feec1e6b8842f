"""PyTorch's side of tests/support/math_op_cases.cpp."""

import torch
import torch.nn.functional as F


def positive(x):
    return x * x + 0.5


def gather(x, axis, labels):
    return x.gather(axis, labels.clamp(0)) * (labels >= 0)


def compare(t):
    n = t["labels"]
    return gather(t["x0"], 1, n) * ((n < 1) + 2 * (n <= 1) + 4 * (n > 1) + 8 * (n >= 2) + 16 * (n == 1) + 32 * (n != 0))


def one_hot(labels, ignored=-100):
    return F.one_hot(labels.clamp(0), 5) * (labels != ignored)[..., None]


def given_values(t):
    values = torch.tensor([1, -2, 3, 4, -5, 6, 7, 8, -9, 10, 11, 12]).view(1, 2, 3, 2)
    assert (t["p"] == values).all()
    return t["x0"] * values + t["p"]


def of(function):
    return lambda t: function(*(t[name] for name in ("x0", "x1", "x2", "p", "labels") if name in t))


MATH_TWINS = {
    "numbers": of(lambda x: (1 - x) / 2 + 3 / positive(-x) * 0.25 - 7),
    "subtract": of(torch.sub),
    "subtract_from_parameter": of(lambda x, p: p - x),
    "divide": of(lambda a, b: a / positive(b)),
    "divide_by_parameter": of(lambda x, p: x / positive(p)),
    "pow": of(lambda a, b: positive(a) ** b),
    "pow_numbers": of(lambda x: x**2 + x**3 + x**0 + 2**x),
    "exp": of(torch.exp),
    "log": of(lambda x: positive(x).log()),
    "sqrt": of(lambda x: positive(x).sqrt()),
    "abs": of(torch.abs),
    "sigmoid": of(torch.sigmoid),
    "tanh": of(torch.tanh),
    "silu": of(F.silu),
    "minimum": of(torch.minimum),
    "maximum": of(lambda x, p: p.maximum(x) + x.clamp(0.25)),
    "ties": of(lambda x: x.minimum(x) + 2 * x.maximum(x)),
    "clamp": of(lambda x: x.clamp(-0.5, 0.75) + 2 * x.clamp(0)),
    "clamp_tensors": of(torch.clamp),
    "compare": compare,
    "where": of(lambda a, b: torch.where(a > b, a, 3 * b) + torch.where(b < 0, 2, a)),
    "detach": of(lambda a, b: a * b + a * (b - b.detach()).detach()),
    "given_values": given_values,
    "keep_axes": of(lambda x: x * x.sum(1, keepdim=True) - x.mean((2, 3), keepdim=True)),
    "batch_sums": of(lambda x: (x - x.mean(0)) / (1 + (x * x).sum())),
    "softmax": of(lambda x: x.softmax(1)),
    "softmax_rows": of(lambda x: x.softmax(2)),
    "log_softmax": of(lambda x: x.log_softmax(1)),
    "gather": of(lambda x, labels: gather(x, 1, labels)),
    "gather_long": of(lambda x, labels: gather(x, 1, labels)),
    "gather_rows": of(lambda x, labels: gather(x, -2, labels)),
    "gather_table": of(lambda x, p, labels: x * p[labels.clamp(0)] * (labels >= 0)),
    "one_hot": of(lambda x, labels: x * one_hot(labels)),
    "one_hot_pixels": of(lambda x, labels: x * one_hot(labels, 2).movedim(-1, 1)),
    "reshape": of(lambda x: x.reshape(len(x), 4, -1, 3)),
    "slice": of(lambda x: x[:, 1:3, :, -4:-1]),
    "mse": of(F.mse_loss),
    "binary_cross_entropy": of(lambda a, b: F.binary_cross_entropy_with_logits(30 * a, b.sigmoid(), reduction="none")),
}
