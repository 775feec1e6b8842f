"""Small functions that cover the table of ATen ops. Each takes x [N,4,6,8], whole numbers ids [N,6] below 8, and a
module whose parameters come before x or are among `WEIGHTS`. Each gives a list of tensors."""

import math

import torch
import torch.nn.functional as F
from torch import nn

WEIGHTS = {
    "vector": (8,),
    "matrix": (8, 8),
    "table": (8, 4),
    "channels": (4,),
    "kernel": (4, 2, 3, 3),
    "token": (1, 1, 8),
}


def arithmetic(x, ids, m):
    y = x.flip(-1)
    positive = x.abs() + 0.5
    with torch.no_grad():
        scale = x.abs().mean((1, 2, 3), keepdim=True)
    return [
        torch.add(x, y, alpha=2),
        1 - x,
        x / positive,
        -x * m.vector,
        x.pow(2),
        positive**y,
        2**x,
        torch.addcmul(x, x, y, value=2),
        torch.lerp(x, y, 0.3),
        x.clamp(-0.5, 0.5),
        x.clamp(min=m.vector),
        torch.max(x, y),
        torch.minimum(x, y),
        x % 0.7,
        torch.fmod(x, 0.7),
        x.masked_fill(y > 0, 2),
        torch.where((x > 0) & ~(y > 0) | (x < -1), x, 3.0),
        torch.logaddexp(x, y),
        x.expm1(),
        positive.log2(),
        positive.rsqrt(),
        positive.log1p(),
        positive.reciprocal(),
        x.erf(),
        x.asinh() + (positive + 1).acosh() + (x.tanh() * 0.9).atanh(),
        torch.atan2(x, y) + x.atan(),
        (x.tanh() * 0.9).acos() * (y.tanh() * 0.9).asin(),
        x.sin() * x.cos(),
        x * x.round(),
        x * x.sign(),
        torch.copysign(x, y),
        x * x.long(),
        x[:, 0, :, 0] * (ids // 3 + ids % 3 - torch.div(-ids, 2, rounding_mode="trunc")),
        x.nan_to_num(),
        x.double().float(),
        x.detach() * x,
        x * scale,
    ]


def activations(x, ids, m):
    x = 3 * x
    plain = [
        F.relu,
        F.relu6,
        F.gelu,
        F.silu,
        F.mish,
        F.hardswish,
        F.hardsigmoid,
        F.hardtanh,
        F.leaky_relu,
        F.elu,
        F.selu,
        F.celu,
    ]
    plain += [F.softplus, F.logsigmoid, F.softsign, F.glu, torch.tanh, torch.sigmoid]
    return [f(x) for f in plain] + [
        F.gelu(x, approximate="tanh"),
        F.prelu(x, m.channels),
        x.softmax(-1),
        x.log_softmax(1),
        F.threshold(x, 0.1, 2),
    ]


def views(x, ids, m):
    n = x.shape[0]
    return [
        x.permute(0, 2, 3, 1).reshape(n, -1),
        x.flatten(2).transpose(1, 2),
        x[:, 1],
        x[..., 1::2],
        x[..., ::3],
        x[:, :, -2:, None],
        *x.chunk(3, 2),
        *x.split([1, 3], 1),
        *x.unbind(1),
        x.movedim(1, -1),
        x.mT,
        x.narrow(2, -3, 2),
        torch.cat([m.token.expand(n, -1, -1), x[:, 0]], 1),
        torch.cat([x[:, 0], m.token.repeat(n, 1, 1)], 1),
        torch.stack([x, 2 * x], 2),
        x.repeat(1, 2, 1, 2),
        x.repeat_interleave(2, 1),
        x.roll((1, -2), (2, 3)),
        x.flip(1, 3),
        x.unfold(3, 3, 2),
        x.unfold(3, 5, 3),
        x.unfold(2, 2, 2),
        x.unfold(3, 6, 1),
        F.unfold(x, 3, padding=1, stride=2),
        F.fold(x.flatten(2), (7, 16), 2, stride=(1, 2)),
        F.fold(F.unfold(x, 3, padding=1, stride=2), (6, 8), 3, padding=1, stride=2),
        F.pixel_shuffle(x, 2),
        F.pixel_unshuffle(x, 2),
        x.diagonal(1, 2, 3),
        x.tril(),
        x[:, 0] @ torch.atleast_2d(m.vector.diag() + m.matrix.clone().fill_diagonal_(2).diag(0)),
        x.triu(1),
        x.mean(1, keepdim=True).expand_as(x),
    ]


def shared_axes(x, ids, m):
    """The samples share an axis with windows or tokens, or are not the first."""
    n = x.shape[0]
    windows = x.reshape(n * 4, 6, 8)
    time_first = x[:, 0].transpose(0, 1)
    first, second = F.linear(torch.cat([x, x.sin()]), m.matrix).chunk(2)
    frames = x.reshape(n * 2, 2, 6, 8)
    return [
        (windows @ windows.mT).softmax(-1).view(n, -1),
        F.layer_norm(windows, (8,), m.vector).view(n, -1),
        first * second,
        F.linear(time_first.reshape(6 * n, 8), m.matrix).view(6, n, 8).transpose(0, 1),
        F.conv2d(frames, m.kernel, m.channels).reshape(n, -1),
        F.max_pool2d(frames, 2).reshape(n, -1),
        F.group_norm(frames, 1).reshape(n, -1),
        (windows * torch.arange(4.0).repeat(n)[:, None, None]).view(n, -1),
        x.sum(0).sum() / n,
        x.flatten(0, 2).mean(0).sum(),
        (x * torch.ones(n, 1, 1, 1)).sum() / torch.ones(n, 3).sum(),
    ]


def writes(x, ids, m):
    y = x.clone()
    seen_before = y[:, 1]
    y[:, 1:3] *= 2
    y[:, 0, 2] = m.vector
    y[..., ::2] += 1
    y.transpose(2, 3)[:, :, 0].zero_()
    y.permute(0, 2, 3, 1).narrow(1, 3, 3).add_(x[:, 0, :3, :, None])
    y.view(x.shape[0], -1)[:, 5].fill_(3)
    y.relu_()
    z = x.new_zeros(x.shape)
    z[:, :, 1:] = x[:, :, :-1]
    z[z < -1] = 0.5
    shifted = ids.new_zeros(ids.shape)
    shifted[:, 1:] = ids[:, :-1].clone()
    shifted.masked_fill_(shifted == 3, 1)
    return [y, seen_before, z, F.embedding(shifted, m.table)]


def indexing(x, ids, m):
    n = x.shape[0]
    rows = x[:, 0]
    many = torch.arange(40) * 5 % 8
    put = rows.clone()
    put[torch.arange(n), ids[:, 0] % 6] = m.vector
    columns = rows.clone()
    columns[:, :, torch.tensor([5, 1])] = x[:, 1, :, :2]
    return [
        x[:, [2, 0]],
        x[..., many],
        x[:, [0, 1], :, [3, -1]].transpose(0, 1),
        x[:, :, [0, 1], [3, 4]],
        m.table[ids],
        m.table[many] * rows[:, :1, :4],
        m.matrix[ids, ids.flip(1)],
        m.table.T[:, ids].transpose(0, 1),
        rows[torch.arange(n), ids[:, 0] % 6],
        rows[torch.arange(n)[:, None], ids % 6],
        rows.gather(2, ids[..., None]),
        x.index_select(3, many),
        F.embedding(ids, m.table, padding_idx=1),
        F.one_hot(ids, 8) * rows,
        put,
        columns,
    ]


def bags(x, ids, m):
    mostly_padding = ids * (ids > 5)
    return [
        *(F.embedding_bag(ids, m.table, mode=mode) for mode in ("sum", "mean", "max")),
        *(F.embedding_bag(mostly_padding, m.table, mode=mode, padding_idx=0) for mode in ("sum", "mean", "max")),
        F.embedding_bag(ids, m.table, mode="sum", per_sample_weights=x[:, 0, :, 0]),
        F.embedding_bag(ids.view(-1, 3), m.table).view(-1, 8),
    ]


def scatters(x, ids, m):
    rows = x[:, 0]
    places = ids[:, None].expand(-1, 6, -1)
    some = torch.tensor([1, 1, 4])
    two_rows = (torch.arange(6) + ids[:, :1]) % 3 == 0
    return [
        rows.scatter(2, ids[..., None], 1.0),
        rows.scatter_add(2, ids[..., None], x[:, 1, :, :1]),
        *(
            rows.scatter_reduce(2, places, x[:, 1, :, :6], reduction, include_self=with_own)
            for reduction in ("mean", "amax", "amin", "prod")
            for with_own in (True, False)
        ),
        rows.scatter_reduce(1, places[:, :3, :5] % 6, x[:, 1, :3, :5], "amax", include_self=False),
        rows.scatter_reduce(2, places, x[:, 1, :, :1].expand(-1, -1, 6), "amax"),
        x[:, 0, :, 0] * ids.scatter_reduce(1, ids.flip(1) % 6, ids, "amin", include_self=False),
        rows.index_add(2, some, x[:, 1, :, :3]),
        rows.index_reduce(2, some, x[:, 1, :, :3], "amax"),
        rows.index_reduce(2, some, x[:, 1, :, :3], "mean", include_self=False),
        rows.masked_scatter(two_rows[..., None].expand_as(rows), x[:, 1, :2].reshape(-1, 8)),
        rows.masked_scatter((torch.arange(8) + ids[..., None]) % 4 == 0, x[:, 1, :, :2]),
        rows * m.vector.masked_scatter(m.vector > 0, m.table),
    ]


def reductions(x, ids, m):
    values, places = x.max(2)
    return [
        x.sum((1, 3)),
        x.mean(-1, keepdim=True),
        x.amax((2, 3)),
        x.relu().amin(1),
        values * places,
        x.min(-1).values,
        x[..., 0] * x.argmax(-1),
        x.var(1),
        x.std((2, 3), unbiased=False),
        x.logsumexp(2),
        x.norm(dim=1),
        x.norm(p=1, dim=2),
        F.normalize(x, dim=-1),
        x.cumsum(2),
        x[:, 0, :, 0] * ids.cumsum(1),
        x.prod(1),
        x.cummax(2).values * x.relu().cummin(3).indices,
        x * torch.bucketize(x, torch.linspace(-1, 1, 5)),
        x[:, 0, :, 0] * torch.searchsorted(ids.cumsum(1), 2 * ids, right=True),
        torch.cdist(x[:, 0], x[:, 1]),
        x.diff(),
        x.sort(2).values,
        x.topk(3).values,
        x.median(2).values * x.kthvalue(2, 2).indices,
        x.logcumsumexp(-1),
        x[..., 0] * (x > 1).any(-1),
        x[..., 0] * (x > -1).all(-1),
    ]


def products(x, ids, m):
    rows = x[:, 0]
    return [
        x @ m.matrix,
        m.matrix @ x.mT,
        x @ x.mT,
        x @ m.vector,
        x @ rows[:, None].mT,
        torch.baddbmm(rows[..., :6], rows, rows.mT, beta=0.5, alpha=2),
        torch.addmm(m.vector, rows[:, 0], m.matrix),
        torch.addmm(m.vector, rows[:, 0], m.matrix.T),
        torch.einsum("nchw,wk->nkch", x, m.table),
        torch.einsum("...hw,...gw->...hg", x, x),
        torch.einsum("nchw,cw,nhw->nc", x, m.table.T, rows),
        torch.tensordot(x, m.table, ([3, 1], [0, 1])),
        x @ m.matrix.view(4, 8, 2),
        F.bilinear(rows[..., :4], rows[..., 4:], m.matrix.view(4, 4, 4)),
    ]


def convolutions(x, ids, m):
    return [
        F.conv2d(x, m.kernel, m.channels, 2, 1, groups=2),
        F.conv2d(x, m.kernel[..., :2], padding="same", groups=2),
        F.conv1d(x.flatten(2), m.kernel.flatten(2), dilation=2, groups=2),
        F.conv3d(x.view(-1, 2, 2, 6, 8), m.kernel[:, :, None], padding=1),
        F.conv_transpose2d(x, 2 * m.kernel, m.channels, 2, 1, 1, groups=2),
        m.up(x),
    ]


def pools_and_pads(x, ids, m):
    return [
        F.max_pool2d(x, 3, 2, 1),
        F.max_pool2d(x, 3, 2, ceil_mode=True),
        F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
        F.avg_pool1d(x[:, 0], 2),
        F.max_pool3d(x[:, None], 2),
        F.adaptive_avg_pool2d(x, 1),
        F.adaptive_avg_pool2d(x, (4, 4)),
        F.adaptive_avg_pool2d(x, 7),
        F.adaptive_max_pool2d(x, (4, 2)),
        F.adaptive_avg_pool1d(x[:, 0], 1),
        F.pad(x, (1, 2, 0, -1), value=2),
        F.pad(x, (0, 0, 0, 0, 1, 1)),
        F.pad(x, (2, 1, 1, 0), "reflect"),
        F.pad(x[:, 0], (2, 3), "replicate"),
        F.pad(x, (1, 1, 2, 2), "circular"),
    ]


def unpooling(x, ids, m):
    pooled, places = F.max_pool2d(x.relu(), 2, return_indices=True)
    _, overlapping = F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True)
    return [
        F.max_unpool2d(pooled.flip(1), places, 2),
        x[..., :4, :5] * overlapping,
        F.max_pool2d(x.relu(), (3, 2), (1, 2), 1, dilation=2),
        F.max_unpool2d(*F.max_pool2d(x, 3, 1, 1, return_indices=True), 3, 1, 1),
        F.max_unpool1d(*F.max_pool1d(x[:, 0], 2, return_indices=True), 2),
        F.max_unpool3d(*F.max_pool3d(x[:, None], 2, return_indices=True), 2),
    ]


def grids(x, ids, m):
    grid = x[:, :2].permute(0, 2, 3, 1)
    volume = x[:, None]
    return [
        F.grid_sample(x, grid, align_corners=False),
        F.grid_sample(x, grid[:, :3], padding_mode="border", align_corners=True),
        F.grid_sample(x, 2 * grid[:, :3], padding_mode="reflection", align_corners=False),
        F.grid_sample(x, 2 * grid[:, :3], "nearest", "reflection", align_corners=True),
        F.grid_sample(x, F.affine_grid(x[:, 0, :2, :3], x.shape, False), align_corners=False),
        F.grid_sample(volume, F.affine_grid(x[:, 0, :3, :4], volume.shape, True), align_corners=True),
    ]


def resampling(x, ids, m):
    return [
        F.interpolate(x, scale_factor=2),
        F.interpolate(x, (7, 5), mode="bilinear"),
        F.interpolate(x, (7, 5), mode="bilinear", align_corners=True),
        F.interpolate(x, scale_factor=1.3, mode="bilinear"),
        F.interpolate(x, (9, 5), mode="bicubic"),
        F.interpolate(x, (9, 5), mode="nearest-exact"),
        F.interpolate(x, (3, 5), mode="bicubic", antialias=True),
        F.interpolate(x[:, 0], 11, mode="linear"),
        x[:, :2] * F.interpolate(m.kernel[:1], (6, 8), mode="bilinear"),
    ]


def norms(x, ids, m):
    return [
        F.layer_norm(x, (6, 8)),
        F.layer_norm(x.permute(0, 2, 3, 1), (4,), m.channels, m.channels),
        F.group_norm(x, 2, m.channels),
        F.instance_norm(x),
        F.rms_norm(x, (8,), m.vector),
        F.linear(x, torch._weight_norm(m.matrix, m.vector[:, None])),
        F.local_response_norm(x, 2),
    ]


def batch_norms(x, ids, m):
    return [
        m.norm(x),
        m.bare_norm(x.flatten(0, 2)).view_as(x),
        F.batch_norm(x, None, None, training=True),
        x - x.mean(0),
        x / x.std(),
    ]


def attention(x, ids, m):
    attend = F.scaled_dot_product_attention
    n, k, v = x.shape[0], x.sin(), x.cos()
    places = torch.arange(6)
    causal = places[:, None] >= places
    padding = (ids > 1)[:, None, None]
    repeated = k[:, :2, None].expand(n, 2, 2, 6, 8).reshape(n, 4, 6, 8)
    windows = x.view(n * 2, 2, 6, 8)
    tokens = x[:, 0]
    return [
        attend(x, k, v, is_causal=True),
        attend(x, k, v, (causal & padding).expand(n, 1, 6, 6)),
        attend(x, k, v, causal & (places[:, None] - places < 3)),
        attend(x, k, v, (places[:, None] - places).abs() < 2, scale=0.3),
        attend(x, k, v, m.matrix[:6, :6]),
        attend(x, k, v, ~causal),
        attend(x, k, v, torch.full((6, 6), -math.inf).triu(1)),
        attend(x, repeated, repeated),
        attend(x, k[:, :2, :4], v[:, :2, :4], enable_gqa=True),
        attend(x, k, v[..., :3], padding),
        attend(windows, windows, windows, m.matrix[:6, :6]).reshape(n, -1),
        attend(tokens, tokens, tokens),
        m.heads(tokens, tokens, tokens, key_padding_mask=(ids == 1) & (places > 0), need_weights=False)[0],
        *m.heads(m.token.expand(n, 1, 8), tokens, tokens),
    ]


def losses(x, ids, m):
    rows, y = x[:, 0], x.flip(-1).detach()
    labels = ids.masked_fill(ids == 2, -100)
    weights = torch.arange(8.0) + 1
    return [
        F.cross_entropy(rows.flatten(0, 1), labels.flatten()),
        F.cross_entropy(rows.mT, labels, weights, label_smoothing=0.1),
        F.cross_entropy(rows.mT, labels, reduction="none", label_smoothing=0.1),
        F.nll_loss(rows.log_softmax(2).mT, labels, weights),
        F.cross_entropy(rows[:, 0], ids[:, 0], reduction="sum"),
        F.mse_loss(x, y),
        F.l1_loss(x, y),
        F.smooth_l1_loss(x, y, beta=0.5),
        F.huber_loss(x, y, reduction="none"),
        F.binary_cross_entropy(x.sigmoid(), y.sigmoid()),
        F.binary_cross_entropy_with_logits(x, y.sigmoid(), pos_weight=weights),
        F.kl_div(x.log_softmax(1), y.softmax(1), reduction="sum"),
        F.cosine_similarity(x, y),
        (rows.sum(2) * (ids > 0)).sum() / (ids > 0).sum(),
    ]


def complex_numbers(x, ids, m):
    pairs = torch.view_as_complex(x.unflatten(3, (4, 2)))
    turns = torch.polar(torch.ones(6, 4), torch.arange(24.0).view(6, 4))
    filters = torch.view_as_complex(m.matrix[:6].view(6, 4, 2))
    spectrum = torch.fft.rfft(x)
    return [
        torch.view_as_real(pairs * turns[None, :, :].unsqueeze(-3)).flatten(3),
        torch.fft.fftn(x, dim=(1, 3)).real,
        torch.atan2(spectrum.imag, spectrum.real),
        torch.fft.ifft(pairs.transpose(-1, -2), 5, norm="ortho").imag,
        torch.fft.rfft(x, 11, dim=2, norm="forward").abs(),
        torch.fft.irfft2(torch.fft.rfft2(x)[..., :4] * filters, (6, 8)),
        torch.fft.ifftshift(torch.fft.fftshift(spectrum, (-1, 2)).flip(1), 3).imag,
        torch.fft.fftshift(x[..., :7], -1),
        torch.stft(x[:, 0].flatten(1), 16, 5, 11, torch.hann_window(11), return_complex=True).abs(),
        torch.stft(x[:, 0].flatten(1), 8, window=m.vector, normalized=True, onesided=False, return_complex=True).imag,
        x * torch.hamming_window(8, periodic=False),
        torch.fft.irfft(pairs.conj() / (filters + 3) - torch.complex(x[..., :4], x[..., 4:]), 7),
    ]


def across_the_batch(x, ids, m):
    """Losses that compare each sample with the others."""
    n = x.shape[0]
    a, b = F.normalize(x[:, 0, 0]), F.normalize(x[:, 1, 0] @ m.matrix)
    scores, places = a @ b.T * m.vector[0].exp(), torch.arange(n)
    both = torch.cat([a, b])
    pairs = (both @ both.T).masked_fill(torch.eye(2 * n, dtype=torch.bool), -math.inf)
    same = (ids[:, :1] % 2 == ids[:, 0] % 2).float()
    twice = same.repeat(2, 2) * (1 - torch.eye(2 * n))
    apart, ends = torch.cdist(a, b), torch.tensor([-1, -2])
    return [
        F.cross_entropy(scores, places) + F.cross_entropy(scores.T, places),
        F.cross_entropy(pairs, torch.cat([torch.arange(n, 2 * n), places])),
        -(pairs.softmax(1)[torch.arange(2 * n), torch.arange(2 * n).roll(n)]).log().mean(),
        ((twice * (both @ both.T)).sum(1) / twice.sum(1) - pairs.logsumexp(1)).mean(),
        pairs[n:, :n].diagonal() + scores.diag(),
        F.binary_cross_entropy_with_logits(scores, torch.eye(n)),
        (apart * same).amax(1) - (apart + 9 * same).min(1).values,
        F.cosine_similarity(a[:, None], b[None], dim=2).mean(0),
        torch.einsum("ik,jk->ij", a, b).log_softmax(0).mul(same).sum() / n,
        scores.softmax(1) @ x[:, 2, 0],
        scores.topk(2).values,
        (a - a[0] * b[-1]) * scores.tril().sum(1, keepdim=True),
        F.conv2d(0.7 * x + 0.3 * x.flip(0), m.kernel, groups=2),
        (torch.eye(n) @ a / torch.eye(n).sum(1, keepdim=True)) @ m.matrix,
        (scores / (torch.eye(n).tril() @ scores.exp())).softmax(1).mul(same).sum(1),
        (scores @ b)[ends, ends].sum(),
        a.roll(1, 0) * a.amax(0) * places[:, None],
    ]


def static_only(x, ids, m):
    """PyTorch fixes the size of the batch where it meets these."""
    return [
        x[:, 0].take_along_dim(ids[..., None], 2),
        F.cross_entropy(x[:, 0, 0], x[:, 1, 0].detach().softmax(1)),
        torch.cat(list(x)).view_as(x),
        torch.stack(list(x)),
        torch.cat(x.unbind(1), 1),
        torch.stack(x.chunk(2, 2), 2),
        torch.cat(x.unbind(-1), -1),
        torch.cat(x.unbind(1), 2),
        torch.cat(x.unbind(1)[::-1], 1),
    ]


def recurrent(x, ids, m):
    sequence, (hidden, cell) = m.lstm(x[:, 0, :3])
    return [
        sequence,
        torch.cat([hidden[-1], cell[0]], -1).view(-1, 8),
        m.gru(x[:, 0, :3].transpose(0, 1))[0].transpose(0, 1),
        m.cell(x[:, 0, 0])[0],
    ]


CASES = [
    arithmetic,
    activations,
    views,
    shared_axes,
    writes,
    indexing,
    reductions,
    products,
    convolutions,
    pools_and_pads,
]
CASES += [bags, scatters, unpooling, grids]
CASES += [resampling, norms, batch_norms, attention, losses, complex_numbers, across_the_batch, recurrent]


class Case(nn.Module):
    """Gives one loss that depends on every element of every result, and then the results that have samples."""

    def __init__(self, function):
        super().__init__()
        self.function = function
        self.scale = nn.Parameter(torch.rand(4, 6, 8) + 0.5)
        for name, shape in WEIGHTS.items():
            self.register_parameter(name, nn.Parameter(torch.randn(shape) / 2))
        self.up = nn.ConvTranspose2d(4, 2, 3, 2, 1, 1)
        self.norm = nn.BatchNorm2d(4, momentum=0.3)
        self.bare_norm = nn.BatchNorm1d(8, affine=False)
        self.heads = nn.MultiheadAttention(8, 2, batch_first=True)
        self.lstm = nn.LSTM(8, 4, 2, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(8, 4)
        self.cell = nn.LSTMCell(8, 4)

    def forward(self, x, ids):
        results = self.function(x * self.scale, ids, self)
        terms = []
        for result in results:
            weights = torch.arange(1.0, math.prod(result.shape[1:]) + 1).sin().view(result.shape[1:])
            terms.append((result * weights).mean())
        return sum(terms), *(result for result in results if result.ndim > 0)


def case_inputs(samples):
    return {"x": torch.randn(samples, 4, 6, 8), "ids": torch.randint(0, 8, (samples, 6))}
