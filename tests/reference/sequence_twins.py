"""PyTorch's side of tests/support/sequence_op_cases.cpp."""

import torch
import torch.nn.functional as F


def linear(t, scope, x):
    return F.linear(x, t[scope + ".weight"], t[scope + ".bias"])


def norm(t, x):
    return F.layer_norm(x, x.shape[-1:], t["bn.weight"], t["bn.bias"])


def rms(t):
    return F.rms_norm(t["x0"], t["x0"].shape[-1:], t["bn.weight"], 1e-5)


def turned(x, pairs):
    angles = 0.3 * torch.arange(x.shape[1])[:, None, None] / torch.arange(1, pairs + 1)
    a, b = x.unflatten(2, (-1, 2, pairs)).unbind(3)
    return torch.stack([a * angles.cos() - b * angles.sin(), b * angles.cos() + a * angles.sin()], 3).flatten(2)


def turned_attention(t):
    q, k, v = (F.linear(t["x0"], t[name + ".weight"]).unflatten(2, (-1, 4)).transpose(1, 2) for name in "qkv")
    angles = 0.3 * torch.arange(10).view(5, 2).repeat(1, 2)
    q, k = (x * angles.cos() + torch.cat([-x[..., 2:], x[..., :2]], 3) * angles.sin() for x in (q, k))
    return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True).transpose(1, 2).flatten(2)


def adapted(t):
    def layer(name, scale):
        return F.linear(t["x0"], t[name + ".weight"] + scale * t[name + ".up.weight"] @ t[name + ".down.weight"])

    return layer("a", 1.5) * layer("b", 1.5) + layer("c", -3)


def widen_and_narrow(t, x):
    return linear(t, "down", F.gelu(linear(t, "up", x)))


def norm_before(t):
    y = t["x0"] + linear(t, "fc", t["x0"])
    return y + widen_and_narrow(t, norm(t, y))


def rows(t):
    return F.embedding(t["labels"], t["table.weight"]) * t["x0"]


def swapped(first, second):
    return lambda t: t["x0"].transpose(first, second)


SEQUENCE_TWINS = {
    "gelu": lambda t: F.gelu(2 * t["x0"]),
    "layer_norm": lambda t: norm(t, t["x0"]),
    "layer_norm_odd": lambda t: norm(t, t["x0"]),
    "rms_norm": rms,
    "rms_norm_odd": rms,
    "rotary": lambda t: turned(t["x0"], 4),
    "rotary_odd": lambda t: turned(t["x0"], 3),
    "rotary_attention": turned_attention,
    "norm_before": norm_before,
    "norm_before_odd": norm_before,
    "norm_after": lambda t: norm(t, t["x0"] + widen_and_narrow(t, t["x0"])),
    "embedding": rows,
    "embedding_odd": rows,
    "transpose": swapped(1, 2),
    "transpose_heads": swapped(2, 1),
    "transpose_last": swapped(-1, -2),
    "transpose_apart": swapped(1, 3),
    "transpose_thin": swapped(2, 3),
    "transpose_undone": lambda t: t["x0"].flatten(2).mT,
    "matmul": lambda t: t["x0"] @ t["x1"],
    "matmul_heads_odd": lambda t: t["x0"] @ t["x1"],
    "matmul_shared": lambda t: t["x0"] @ t["p"],
    "linear_adapted": adapted,
    "linear_tied": lambda t: F.linear(F.linear(t["x0"], t["p"], t["b"]), t["p"]),
}
