#include "snug/ops/linear/matrices.h"
#include "snug/ops/norm/channel_sweep.h"
#include "snug/ops/norm/fold.h"

namespace snug {
namespace {

using namespace cpu;

float element(const Tensor& tensor, int64_t index) {
  float value = 0;
  load_run(tensor, index, 1, &value);
  return value;
}

// Stores a value, and returns it as the tensor's type has rounded it.
float keep(const Tensor& tensor, int64_t index, float value) {
  store_run(tensor, index, 1, &value);
  return element(tensor, index);
}

template <typename Work>
void for_each(int64_t count, const Work& work) {
  parallel_for(count, 1, [&](int64_t index, int64_t /*one*/) { work(index); });
}

// Multiplies, and has `finish(row, column, count, product, result)` make each run of `out`.
template <typename Finish>
void multiply_into(const Tensor& out, const Tensor& left, const Operand& right, const Finish& finish) {
  multiply({out.rows(), out.channels(), left.channels()}, {matrix_of(left)}, right,
           [&](const Tile& tile, const float* product) {
             Segment result(out);
             for (int64_t i = 0; i < tile.rows; ++i) {
               const int64_t first = (tile.row + i) * out.channels() + tile.column;
               finish(tile.row + i, tile.column, tile.columns, product + i * tile.columns, result.target(first));
               result.store(first, tile.columns);
             }
           });
}

}  // namespace

void FoldFilters::run_cpu(const Call& call) const {
  const auto in = [&](Input input) { return call.inputs[input].as<float>(); };
  const auto out = [&](Output output) { return call.outputs[output].as<float>(); };
  const float rows = shape.rows(*call.inputs[kPiece].as<PieceInfo>());
  for_each(shape.outputs, [&](int64_t k) {
    const int64_t start = k * shape.inputs;
    const float* w = in(kWeight) + start;
    double mean = 0;
    double shift = 0;
    for (int64_t c = 0; c < shape.inputs; ++c) {
      mean += w[c] * in(kInputMean)[c];
      shift += w[c] * in(kPivot)[c];
    }
    double variance = 0;
    for (int64_t c = 0; c < shape.inputs; ++c) {
      const auto covariance = static_cast<float>(in(kWeightedGram)[start + c] / rows - mean * in(kInputMean)[c]);
      out(kWeightedCovariance)[start + c] = covariance;
      variance += covariance * w[c];
    }
    out(kMean)[k] = static_cast<float>(mean + shift);
    out(kVariance)[k] = rectify(static_cast<float>(variance));

    const float scale = Affine::of(out(kVariance)[k], in(kGamma)[k], shape.epsilon).scale;
    double bias = in(kBeta)[k];
    for (int64_t c = 0; c < shape.inputs; ++c)
      bias -= keep(call.outputs[kFilters], start + c, scale * w[c]) * in(kInputMean)[c];
    out(kBias)[k] = static_cast<float>(bias);
  });
}

void FoldedConvolution::run_cpu(const Call& call) const {
  multiply_into(call.outputs[0], call.inputs[kX], {matrix_of(call.inputs[kFilters]), true},
                [&](int64_t row, int64_t column, int64_t count, const float* product, float* y) {
                  Segment residual(call.inputs.back());
                  const float* r = form_.residual ? residual.load(row * shape_.outputs + column, count) : nullptr;
                  const float* bias = call.inputs[kBias].as<float>() + column;
                  for (int64_t i = 0; i < count; ++i) y[i] = product[i] + bias[i] + (r ? r[i] : 0);
                  if (!form_.relu) return;
                  std::transform(y, y + count, y, form_.relu);
                  write_mask(form_.relu, y, count, mask_at(call.outputs[1], row, column));
                });
}

void FoldWeightGradient::run_cpu(const Call& call) const {
  const auto in = [&](Input input) { return call.inputs[input].as<float>(); };
  const auto out = [&](Output output) { return call.outputs[output].as<float>(); };
  const float rows = shape_.rows(*call.inputs[kPiece].as<PieceInfo>());
  for_each(shape_.outputs, [&](int64_t k) {
    const int64_t start = k * shape_.inputs;
    const auto cross = [&](int64_t c) { return in(kCross)[start + c] - in(kSums)[k] * in(kInputMean)[c]; };
    const Affine affine = Affine::of(in(kVariance)[k], in(kGamma)[k], shape_.epsilon);
    double product = 0;
    for (int64_t c = 0; c < shape_.inputs; ++c) product += in(kWeight)[start + c] * cross(c);
    out(kDgamma)[k] = static_cast<float>(product * affine.inverse_deviation);
    const float pull = -affine.scale * affine.inverse_deviation * out(kDgamma)[k];
    for (int64_t c = 0; c < shape_.inputs; ++c) {
      out(kDweight)[start + c] = affine.scale * cross(c) + pull * in(kWeightedCovariance)[start + c];
      out(kSlopedWeight)[start + c] = pull / rows * in(kWeight)[start + c];
    }
  });
}

void FoldCorrection::run_cpu(const Call& call) const {
  const auto in = [&](Input input) { return call.inputs[input].as<float>(); };
  const float rows = shape_.rows(*call.inputs[kPiece].as<PieceInfo>());
  const int64_t width = shape_.inputs;
  for_each(width, [&](int64_t column) {
    float largest = 0;
    for (int64_t c = 0; c < width; ++c) largest = std::max(largest, std::abs(in(kCorrection)[c * width + column]));
    const float scale = column_scale(largest);
    double constant = 0;
    for (int64_t c = 0; c < width; ++c) {
      const int64_t index = c * width + column;
      constant -= keep(call.outputs[kRounded], index, in(kCorrection)[index] / scale) * scale * in(kInputMean)[c];
    }
    for (int64_t k = 0; k < shape_.outputs; ++k)
      constant -= in(kSums)[k] / rows * element(call.inputs[kFilters], k * width + column);
    call.outputs[kScales].as<float>()[column] = scale;
    call.outputs[kConstant].as<float>()[column] = static_cast<float>(constant);
  });
}

void FoldInputGradient::run_cpu(const Call& call) const {
  const Tensor& out = call.outputs[0];
  const int64_t rows = real_rows(out, call.inputs[kPiece]);
  multiply_into(out, call.inputs[kX], {matrix_of(call.inputs[kRounded])},
                [&](int64_t row, int64_t column, int64_t count, const float* product, float* dx) {
                  const float* scales = call.inputs[kScales].as<float>() + column;
                  const float* constant = call.inputs[kConstant].as<float>() + column;
                  for (int64_t i = 0; i < count; ++i) dx[i] = row < rows ? product[i] * scales[i] + constant[i] : 0;
                });
  multiply_into(out, call.inputs[kGated], {matrix_of(call.inputs[kFilters])},
                [&](int64_t row, int64_t column, int64_t count, const float* product, float* dx) {
                  Segment earlier(out);
                  const float* correction = earlier.load(row * shape_.inputs + column, count);
                  for (int64_t i = 0; i < count; ++i) dx[i] = row < rows ? product[i] + correction[i] : 0;
                });
}

}  // namespace snug
