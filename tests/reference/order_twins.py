"""PyTorch's side of tests/support/order_op_cases.cpp."""

import torch
import torch.nn.functional as F
from math_twins import of


def linear(t, name, x):
    return F.linear(x, t[name + ".weight"], t[name + ".bias"])


def batch_norm(t, name, x):
    return F.batch_norm(x, *(t[f"{name}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")), True)


def next_block(t):
    y = F.layer_norm(t["x0"].permute(0, 2, 3, 1), (8,), t["norm.weight"], t["norm.bias"])
    return t["x0"] + t["p"] * linear(t, "down", F.gelu(linear(t, "up", y), approximate="tanh")).permute(0, 3, 1, 2)


def shifted_windows(x):
    windows = x.roll((-1, 3), (1, 2)).reshape(-1, 2, 2, 3, 2, 8).transpose(2, 3).reshape(-1, 6, 4, 8)
    return (windows @ windows.mT / 8).softmax(-1) @ windows


def squeeze_and_excite(t):
    y = F.silu(batch_norm(t, "bn", t["x0"]))
    return y * F.conv2d(y.mean((2, 3), keepdim=True), t["gate.weight"], t["gate.bias"]).sigmoid()


def dense_block(t):
    x = t["x0"]
    for i in range(3):
        x = torch.cat([x, F.conv2d(batch_norm(t, f"{i}.bn", x).tanh(), t[f"{i}.weight"])], 1)
    return x


def scaled_residual(t):
    y = t["x0"] + 0.5 * F.conv2d(t["x0"], t["first.weight"])
    return F.conv2d(batch_norm(t, "bn", y) * y.sigmoid(), t["second.weight"])


ORDER_TWINS = {
    "rsqrt": of(lambda x: (x * x + 0.5).rsqrt()),
    "sin_cos": of(lambda x: (3 * x).sin() + 2 * x.cos()),
    "gelu_tanh": of(lambda x: F.gelu(x, approximate="tanh")),
    "own_elementwise": of(lambda a, b: torch.where(a > 0, a.abs().log1p(), a.erf()) * b.cos() / (2 + b * b).sqrt()),
    "roll": of(lambda x: x.roll((7, -1), (1, -1))),
    "permute": of(lambda x: x.permute(0, 3, 1, 4, 2)),
    "many_parts": of(lambda x: x.flip(1)),
    "next_block": next_block,
    "shifted_windows": of(shifted_windows),
    "squeeze_and_excite": squeeze_and_excite,
    "dense_block": dense_block,
    "written_gelu": lambda t: linear(t, "down", F.gelu(linear(t, "up", t["x0"]), approximate="tanh")),
    "scaled_residual": scaled_residual,
}
