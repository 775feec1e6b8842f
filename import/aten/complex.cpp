#include <algorithm>
#include <cmath>
#include <numbers>

#include "snug/import/aten/table.h"
#include "snug/ops/elementwise/elementwise.h"
#include "snug/runtime/fail.h"

// A complex tensor is a real one with a last axis of 2, as `view_as_real` gives it.
namespace snug::pt2 {
namespace {

struct Complex {
  Tensor real;
  Tensor imaginary;
};

bool is_complex(const Call& call, size_t place) {
  return call.statement.tensor(place) >= 0 && call.program.values[call.statement.tensor(place)].complex;
}

Complex parts_at(const Call& call, size_t place) {
  const Tensor x = call[place];
  if (!is_complex(call, place)) return {converted(x, Kind::real), filled(x.shape, 0)};
  return {select(x, x.rank() - 1, 0), select(x, x.rank() - 1, 1)};
}

Tensor paired(const Tensor& real, const Tensor& imaginary) {
  const Shape shape = broadcast_shapes(real.shape, imaginary.shape);
  return stack({expand(real, shape), expand(imaginary, shape)}, static_cast<int>(shape.size()));
}

// Along one axis of pairs, as a product with the transform's matrix. The signal has `length` places, and is cut or
// padded with zeros to that. `count` results are kept. With `mirrored`, the input is half of a real signal's spectrum.
Tensor transformed(const Tensor& x, int axis, int64_t length, int64_t count, bool inverse, bool mirrored,
                   double scale) {
  const int64_t given = x.shape[axis];
  if (4 * static_cast<double>(given) * static_cast<double>(count) > kMostConstantElements)
    reject("it is supported only for up to 4096 places");
  std::vector<double> weights(4 * count * given);
  for (int64_t to = 0; to < count; ++to) {
    for (int64_t from = 0; from < std::min(given, mirrored ? length / 2 + 1 : length); ++from) {
      const double turns = static_cast<double>(to * from % length) / static_cast<double>(length);
      const double size = mirrored && from > 0 && 2 * from < length ? 2 * scale : scale;
      // An imaginary part that should be 0 must not come out negative, which would turn a phase of pi into -pi.
      const double sine = turns == 0.5 ? 0 : size * std::sin(2 * std::numbers::pi * turns) * (inverse ? 1 : -1);
      double* upper = &weights[4 * to * given + 2 * from];
      upper[0] = upper[2 * given + 1] = size * std::cos(2 * std::numbers::pi * turns);
      upper[1] = -sine;
      upper[2 * given] = sine;
    }
  }
  const int last = x.rank() - 2;
  const Tensor mixed = mix_along(flatten(move_axis(x, axis, last), last, last + 1), last, std::move(weights));
  return move_axis(unflatten(mixed, last, {count, 2}), last, axis);
}

Tensor fourier(const Call& call) {
  const std::string& op = call.statement.op;
  const bool inverse = op.starts_with("fft_i");
  const bool to_real = op.starts_with("fft_irfft");
  const Complex given = parts_at(call, 0);
  Tensor x = is_complex(call, 0) ? call[0] : paired(given.real, given.imaginary);
  const int rank = given.real.rank();
  const Shape lengths = call.integers(call.has("n") ? "n" : "s");
  const int usual = !lengths.empty()    ? static_cast<int>(lengths.size())
                    : op.ends_with('n') ? rank
                    : op.ends_with('2') ? 2
                                        : 1;
  std::vector<int> axes = axes_from(std::max(rank - usual, 0), rank);
  if (call.has("dim")) axes.clear();
  for (const int64_t index : call.integers("dim")) axes.push_back(given.real.axis(index));
  if (rank == 0 || std::ssize(call.shape()) < rank) reject("it has no axis to transform");
  const std::string norm = call.text("norm", "backward");
  for (size_t i = 0; i < axes.size(); ++i) {
    const bool is_last = i + 1 == axes.size();
    const int64_t count = call.shape()[axes[i]];
    const int64_t whole = i < lengths.size() && lengths[i] > 0 ? lengths[i] : x.shape[axes[i]];
    const int64_t length = is_last && op.starts_with("fft_rfft") ? whole : count;
    const double power = norm == "ortho" ? 0.5 : (norm == "backward") == inverse ? 1 : 0;
    x = transformed(x, axes[i], length, count, inverse, is_last && to_real,
                    std::pow(static_cast<double>(length), -power));
  }
  return to_real ? select(x, rank, 0) : x;
}

Tensor short_time_fourier(const Call& call) {
  const int64_t length = call.integer("n_fft");
  const int64_t hop = call.integer("hop_length", length / 4);
  if (is_complex(call, 0) || call.shape().size() < 3 || call[0].rank() + 2 != std::ssize(call.shape()))
    reject("it is supported only for real signals");
  const int time = call[0].rank() - 1;
  const Tensor window = call.has("window") ? call.tensor("window") : filled({call.integer("win_length", length)}, 1);
  const int64_t spare = length - window.extent(0);
  const Tensor x = windows_along(call[0], time, length, hop) * pad_axis(window, 0, spare / 2, spare - spare / 2);
  const double scale = call.flag("normalized") ? 1 / std::sqrt(length) : 1;
  const Tensor spectra = transformed(paired(x, scalar(0)), time + 1, length, call.shape()[time], false, false, scale);
  return transpose(spectra, time, time + 1);
}

Tensor shifted_spectrum(const Call& call) {
  Tensor x = call[0];
  const Tensor like = parts_at(call, 0).real;
  for (int axis = 0; axis < like.rank(); ++axis) {
    const auto is_this = [&](int64_t index) { return like.axis(index) == axis; };
    if (call.has("dim") && std::ranges::none_of(call.integers("dim"), is_this)) continue;
    if (axis == x.batch.axis) refuse_mixing();
    if (x.shape[axis] > 1) x = rotated(x, axis, (x.shape[axis] + call.is("fft_fftshift")) / 2);
  }
  return x;
}

Tensor complex_arithmetic(const Call& call) {
  const Complex a = parts_at(call, 0);
  const Complex b = parts_at(call, 1);
  if (call.is("mul"))
    return paired(a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real);
  if (call.is("div")) {
    const Tensor square = b.real * b.real + b.imaginary * b.imaginary;
    return paired((a.real * b.real + a.imaginary * b.imaginary) / square,
                  (a.imaginary * b.real - a.real * b.imaginary) / square);
  }
  const Tensor factor = scalar(call.real("alpha", 1) * (call.is("sub") ? -1 : 1));
  return paired(a.real + b.real * factor, a.imaginary + b.imaginary * factor);
}

// The rule for real tensors serves, once the axes that it names no longer count from the end.
Results as_if_real(const Call& call) {
  Statement statement = call.statement;
  for (Argument& argument : statement.arguments) {
    for (Number& number : argument.numbers) number.value -= argument.name.starts_with("dim") && number.value < 0;
    if (call.is("permute") && argument.name == "dims") argument.numbers.push_back({-1});
  }
  const std::vector<int>& first = call.statement.arguments.at(0).tensors;
  const auto is_pairs = [&](int id) { return id >= 0 && call.program.values[id].complex; };
  if (!std::ranges::all_of(first, is_pairs) || !call.result().complex)
    reject("it is not supported between real and complex numbers");
  return aten_table().rules.at(statement.op)(call.with(statement));
}

}  // namespace

const Table& complex_table() {
  static const Table table = [] {
    Table all;
    all.add("view_as_complex view_as_real", [](const Call& call) { return call[0]; });
    all.add("real", [](const Call& call) { return parts_at(call, 0).real; });
    all.add("imag", [](const Call& call) { return parts_at(call, 0).imaginary; });
    all.add("complex", [](const Call& call) { return paired(call[0], call[1]); });
    all.add("polar", [](const Call& call) {
      return paired(call[0] * unary("cos", call[1], [](X x) { return cos(x[0]); }),
                    call[0] * unary("sin", call[1], [](X x) { return sin(x[0]); }));
    });
    all.add("conj _conj conj_physical", [](const Call& call) { return call[0] * constant({2}, {1, -1}); });
    all.add("abs", [](const Call& call) { return reshape(vector_norm(call[0], {call[0].axis(-1)}, 2), call.shape()); });
    all.add("add sub mul div", complex_arithmetic);
    all.add(
        "fft_fft fft_fft2 fft_fftn fft_ifft fft_ifft2 fft_ifftn fft_rfft fft_rfft2 fft_rfftn fft_irfft fft_irfft2 "
        "fft_irfftn",
        fourier);
    all.add("stft", short_time_fourier);
    all.add("fft_fftshift fft_ifftshift", shifted_spectrum);
    all.add(
        "alias clone contiguous to _to_copy resolve_conj detach neg view _unsafe_view reshape flatten squeeze "
        "unsqueeze expand permute transpose slice select cat flip",
        as_if_real);
    return all;
  }();
  return table;
}

}  // namespace snug::pt2
