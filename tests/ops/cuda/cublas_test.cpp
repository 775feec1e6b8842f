#include "snug/ops/cuda/cublas.h"

#include "snug/runtime/exec/tuning_cache.h"
#include "tests/ops/cuda/twins.h"

namespace snug::testing {
namespace {

void expect_same_in_place(const cuda::Product& p) {
  cuda::TuningCache cache("test");
  cuda::Context context(0, 0, cache, [] {});
  const Twins left({{p.rows, p.depth}, p.dtype}, 0);
  const Twins right({{p.depth, p.columns}, p.dtype}, 1);
  const Twins bias({{p.columns}, p.dtype}, 2);
  const Twins workspace({{1 << 18}}, 3);
  const auto source = cuda::cublas_products(context, p, workspace.type.bytes());
  for (const std::string& name : source->candidates()) {
    const cuda::Kernel kernel = source->build(name, workspace.type.bytes());
    if (!kernel) continue;
    Twins addend({{p.rows, p.columns}, p.dtype}, 4);
    Twins apart(addend.type, 5);
    for (const Twins* result : {&apart, &addend}) {
      kernel({.inputs = {left.on_gpu(), right.on_gpu(), addend.on_gpu(), bias.on_gpu()},
              .outputs = {result->on_gpu()},
              .workspace = {workspace.device.get(), workspace.host.size()}});
    }
    EXPECT_EQ(relative_error(apart.fetch(), addend.fetch()), 0)
        << name << ": " << p.columns << " columns" << (p.biased ? ", biased" : "");
  }
}

// The budget decides whether a product overwrites its addend, so that must change no bit.
TEST(Products, EveryCudaKernelGivesTheSameBitsInPlace) {
  if (!has_gpu()) GTEST_SKIP() << "no GPU";
  for (const int64_t side : {5, 8, 30, 256}) {
    for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
      for (const bool linear : {false, true}) {
        const ProductForm form{.rows = 120,
                               .columns = side,
                               .depth = 4 * side,
                               .right_transposed = linear,
                               .adds = true,
                               .biased = linear};
        expect_same_in_place({form, dtype, dtype});
      }
    }
  }
}

}  // namespace
}  // namespace snug::testing
