"""PyTorch's side of tests/support/attention_op_cases.cpp."""

import torch
import torch.nn.functional as F


def attend(heads=1, causal=False):
    def twin(t):
        v, q, k = (t["x2"], t["x0"], t["x1"]) if "x1" in t else t["x0"].chunk(3, 2)
        seen = torch.ones(q.shape[1], k.shape[1], dtype=torch.bool)
        seen = seen.tril() if causal else seen
        if "holes" in t:
            seen = seen & ((t["holes"] > 0) & (t["on"] > -0.5))[:, None, None]
        q, k, v = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in (q, k, v))
        return F.scaled_dot_product_attention(q, k, v, seen).transpose(1, 2).flatten(2)

    return twin


def visible_dropout(t):
    kept = t["snug y"].view_as(t["x0"])[..., 4:] != 0
    assert kept.any() and not kept.all()
    weights = (t["x0"] @ t["x1"].mT / 8**0.5).softmax(2) * kept / 0.75
    return torch.cat([weights @ t["x2"], weights], 2)


def windows(t):
    q = t["x0"].unflatten(3, (2, 8)).transpose(2, 3)
    bias = t["bias"].masked_fill(torch.ones(5, 5).tril(3).triu(-3) == 0, -torch.inf)
    weights = (0.3 * q @ t["x1"][:, :, None].mT + bias).softmax(4)
    return (weights @ t["x2"][:, :, None]).transpose(2, 3).flatten(3)


def projected(t):
    parts = (F.linear(t["x0"], t[name + ".weight"], t.get(name + ".bias")) for name in "qvk")
    return F.scaled_dot_product_attention(*parts)


ATTENTION_TWINS = {
    "attention_projected": projected,
    "attention_projected_odd": projected,
    "attention_windows": windows,
    "attention": attend(2),
    "attention_masked_odd": attend(3),
    "attention_causal": attend(causal=True),
    "attention_packed": attend(2, causal=True),
    "attention_many_tiles": attend(causal=True),
    "attention_dropout": visible_dropout,
}
