"""PyTorch's twin of each small case in tests/support/dense_op_cases.cpp."""

import torch
import torch.nn.functional as F


def inputs(t):
    return [t[name] for name in ("x0", "x1", "x2") if name in t]


def resized(size, mode="bilinear", **options):
    return lambda t: F.interpolate(t["x0"], size, mode=mode, **options)


def padded(*amounts, **options):
    return lambda t: F.pad(t["x0"], amounts, **options)


def joined(axis):
    return lambda t: torch.cat(inputs(t), axis)


def transposed(**options):
    return lambda t: F.conv_transpose2d(t["x0"], t["conv.weight"], t.get("conv.bias"), **options)


def transposed_between_norms(t):
    def norm(x, scope):
        return F.batch_norm(x, *(t[f"{scope}.bn.{n}"] for n in ("running_mean", "running_var", "weight", "bias")), True)

    y = (norm(F.conv2d(t["x0"], t["a.conv.weight"]), "a") + t["x1"]).relu()
    return norm(F.conv_transpose2d(y, t["b.conv.weight"]), "b")


def grouped(groups):
    return lambda t: F.group_norm(t["x0"], groups, t["bn.weight"], t["bn.bias"])


def skipped(pool):
    return lambda t: t["x0"] * F.interpolate(pool(t["x0"], 2), (5, 4), mode="bilinear")


def fused(mode="bilinear", **options):
    def twin(t):
        parts = [F.interpolate(x, inputs(t)[-1].shape[2:], mode=mode) for x in inputs(t)]
        return F.conv2d(torch.cat(parts, 1), t["conv.weight"], t.get("conv.bias"), **options)

    return twin


def fused_twice(t):
    inner = torch.cat([F.interpolate(t["x0"], 4, mode="bilinear"), t["x1"]], 1)
    return F.conv2d(F.interpolate(inner, (7, 9), mode="bilinear", align_corners=True), t["conv.weight"])


DENSE_TWINS = {
    "resize": resized((6, 8)),
    "resize_odd": resized((17, 5)),
    "resize_down": resized((3, 2)),
    "resize_point": resized((4, 3)),
    "resize_corners": resized((9, 3), align_corners=True),
    "resize_corners_line": resized((1, 3), align_corners=True),
    "resize_nearest": resized((6, 7), "nearest"),
    "resize_nearest_down": resized((4, 3), "nearest"),
    "pad": padded(1, 2, 0, 3, value=1.5),
    "pad_crop": padded(-2, 1, 1, -3),
    "pad_replicate": padded(3, 1, 4, -1, mode="replicate"),
    "pad_reflect": padded(4, 3, 1, 3, mode="reflect"),
    "concat": joined(1),
    "concat_odd": joined(1),
    "concat_rows": joined(2),
    "concat_columns": joined(-1),
    "concat_sequences": joined(1),
    "conv_transpose": transposed(stride=2),
    "conv_transpose_odd": transposed(stride=2, padding=1, output_padding=(1, 0)),
    "conv_transpose_groups": transposed(stride=(3, 1), dilation=2, groups=2),
    "conv_transpose_1x1": transposed_between_norms,
    "group_norm": grouped(2),
    "group_norm_odd": grouped(5),
    "group_norm_instance": grouped(8),
    "group_norm_rows": grouped(2),
    "skip_max_pool": skipped(F.max_pool2d),
    "skip_avg_pool": skipped(F.avg_pool2d),
    "hoist": fused(),
    "hoist_nearest": fused("nearest"),
    "hoist_3x3": fused(stride=2, padding=1),
    "hoist_nested": fused_twice,
}
