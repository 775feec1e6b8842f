"""PyTorch's twin of each small case in tests/support/spatial_op_cases.cpp."""

import torch
import torch.nn.functional as F


def layer(op, scale=1, **options):
    return lambda t: op(t["x0"], t["conv.weight"] * scale, t.get("conv.bias"), **options)


def plain(op, *arguments, **options):
    return lambda t: op(t["x0"], *arguments, **options)


def batch_normed(t, x):
    return F.batch_norm(x, *(t[f"bn.{name}"] for name in ("running_mean", "running_var", "weight", "bias")), True)


def group_normed(groups):
    return lambda t: F.group_norm(t["x0"], groups, t["bn.weight"], t["bn.bias"])


def entropy_by_position(t):
    return F.cross_entropy(t["x0"], t["labels"])


def volume_block(t):
    y = batch_normed(t, F.conv3d(t["x0"], t["wide.weight"])).relu()
    return F.conv3d(y, t["conv.weight"], padding=1, groups=8)


SPATIAL_TWINS = {
    "conv1d": layer(F.conv1d, stride=2, padding=3),
    "conv1d_dilated": layer(F.conv1d, dilation=4, groups=2),
    "conv1d_depthwise": layer(F.conv1d, padding=18, groups=6),
    "conv2d_multiplier": layer(F.conv2d, stride=(3, 2), padding=2, dilation=2, groups=3),
    "conv2d_many_channels": layer(F.conv2d, padding=1, groups=35),
    "conv3d": layer(F.conv3d, padding=1),
    "conv3d_odd": layer(F.conv3d, stride=(2, 1, 3), padding=(2, 0, 1), dilation=(2, 1, 1), groups=2),
    "conv3d_stem": layer(F.conv3d, stride=2, padding=1),
    "conv3d_1x1x1": layer(F.conv3d),
    "conv3d_depthwise": layer(F.conv3d, stride=2, padding=1, groups=4),
    "conv3d_block": volume_block,
    "conv3d_block_deep": volume_block,
    "conv3d_joined": lambda t: F.conv3d(torch.cat([t["x0"], t["x1"]], 1), t["conv.weight"], padding=1),
    "conv1d_declared": layer(F.conv1d, 2, padding=1),
    "conv2d_declared": layer(F.conv2d, 2, stride=2, groups=2),
    "conv3d_declared": layer(F.conv3d, 2),
    "conv_transpose1d": layer(F.conv_transpose1d, stride=4, padding=2, output_padding=1),
    "conv_transpose3d": layer(F.conv_transpose3d, stride=2),
    "conv_transpose3d_odd": layer(
        F.conv_transpose3d, stride=(3, 1, 2), padding=(1, 0, 0), output_padding=(2, 0, 1), groups=2
    ),
    "max_pool1d": plain(F.max_pool1d, 3, 2, 1),
    "max_pool1d_long": plain(F.max_pool1d, 600, 90, 200),
    "max_pool1d_whole": plain(F.max_pool1d, 514),
    "avg_pool1d": plain(F.avg_pool1d, 4, 3, 2),
    "max_pool3d": plain(F.max_pool3d, 3, 2, 1),
    "max_pool3d_planes": plain(F.max_pool3d, (1, 2, 2)),
    "avg_pool3d": plain(F.avg_pool3d, (3, 2, 2), (1, 2, 3), (1, 0, 1)),
    "global_avg_pool1d": plain(F.adaptive_avg_pool1d, 1),
    "global_avg_pool3d": plain(F.adaptive_avg_pool3d, 1),
    "batch_norm1d": lambda t: batch_normed(t, t["x0"]),
    "batch_norm3d": lambda t: batch_normed(t, t["x0"]),
    "group_norm1d": group_normed(2),
    "instance_norm3d": lambda t: F.instance_norm(t["x0"], weight=t["bn.weight"], bias=t["bn.bias"]),
    "resize1d": plain(F.interpolate, 18, mode="linear"),
    "resize1d_nearest": plain(F.interpolate, 4),
    "resize3d": plain(F.interpolate, (5, 3, 6), mode="trilinear"),
    "resize3d_corners": plain(F.interpolate, (4, 5, 4), mode="trilinear", align_corners=True),
    "resize3d_nearest": plain(F.interpolate, (4, 7, 5)),
    "cross_entropy1d": entropy_by_position,
    "cross_entropy3d": entropy_by_position,
}
