#include "snug/ops/attention/mma/launches.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "snug/ops/attention/mma/tilings.h"
#include "snug/ops/mma/source.h"

namespace snug::mma {
namespace {

static_assert(sizeof(QueryNote) == kAttentionRowBytes);

// The files that the kernels are written in, as CMake has joined them.
constexpr const char* kKernelText =
#include <mma_attention.inc>
    ;

uint16_t* halves(const TokenRows& rows) { return reinterpret_cast<uint16_t*>(rows.data); }

void describe_dropout(Arguments& a, const AttentionData& data) {
  const AttentionForm& form = data.form;
  a.kept_scale = data.kept_scale;
  a.kept_share = 1 - form.dropout;
  a.threshold = form.written.drops ? form.written.mask.least_draw() : form.dropout_threshold();
  a.interleaved = static_cast<int>(form.written.heads_last ? form.sequences * form.heads : 1);
  a.dropout_key = form.written.drops ? form.written.mask.key() : form.dropout_key;
  a.step_key = &data.piece->random_key;
  a.piece_first = &data.piece->first;
  a.rank_first = &data.piece->rank_first;
}

}  // namespace

std::string obstacle(const AttentionForm& form, DType dtype, int architecture) {
  if (architecture < (dtype == DType::bf16 ? 80 : 75))
    return "tensor-core attention needs Turing or later, or for BF16 Ampere";
  if (!is_half(dtype) || form.head_size % 8 != 0 || form.head_size > kWidestHead)
    return "tensor-core attention needs FP16 or BF16, and heads of up to 256 in multiples of 8";
  // Places within a block, and the blocks themselves, are counted in 32 bits.
  constexpr int64_t kLongestRow = 1 << 23;
  if (std::max({form.queries, form.keys, 3 * form.features()}) > kLongestRow ||
      form.samples * form.heads * ceil_div(std::max(form.queries, form.keys), 32) > INT_MAX)
    return "tensor-core attention takes up to 2^23 tokens";
  return "";
}

std::vector<Spec> specs_for(const AttentionForm& form, AttentionPass pass, DType dtype, int architecture) {
  const bool turing = architecture < 80;
  const auto spec = [&](Job job) {
    return tiled({.job = job,
                  .bf16 = dtype == DType::bf16,
                  .turing = turing,
                  .hopper = architecture == 90 && job != Job::bias_gradient,
                  .head_size = static_cast<int>(form.head_size),
                  .sequences = static_cast<int>(form.sequences),
                  .heads = static_cast<int>(form.heads),
                  .sharing = static_cast<int>(form.sharing),
                  .queries = static_cast<int>(form.queries),
                  .keys = static_cast<int>(form.keys),
                  .behind = static_cast<int>(form.behind()),
                  .ahead = static_cast<int>(form.ahead()),
                  .query_bias_stride = static_cast<int>(form.bias.strides().query),
                  .key_bias_stride = static_cast<int>(form.bias.strides().key),
                  .packed = form.packed,
                  .masked = form.masked,
                  .segmented = form.segmented,
                  .biased = form.biased,
                  .drops = form.dropout > 0,
                  .written_dropout = form.written.drops,
                  .fills = form.written.fills});
  };
  if (pass == AttentionPass::forward) return {spec(Job::result)};
  if (pass == AttentionPass::bias_gradient) return {spec(Job::bias_gradient)};
  if (form.head_size <= kWidestForBothSums) return {spec(Job::query_gradient), spec(Job::key_and_value_gradient)};
  return {spec(Job::query_gradient), spec(Job::key_gradient), spec(Job::value_gradient)};
}

Launch launch_for(const Spec& spec, const AttentionForm& form, const Call& call) {
  const AttentionData data = attention_data(form, call);
  Arguments a{.q = halves(data.q),
              .k = halves(data.k),
              .v = halves(data.v),
              .y = halves(data.y),
              .dy = halves(data.dy),
              .dq = halves(data.dq),
              .dk = halves(data.dk),
              .dv = halves(data.dv),
              .log_sums = data.log_sums,
              .peaks = data.peaks,
              .notes = reinterpret_cast<QueryNote*>(call.workspace.data()),
              .mask = data.mask,
              .segments = data.segments,
              .bias = data.bias,
              .bias_strides = data.bias_strides,
              .samples = static_cast<int>(form.samples),
              .scale = form.scale};
  if (data.piece) describe_dropout(a, data);
  if (spec.job == Job::bias_gradient) {
    a.bias_gradient = call.outputs[0].as<float>();
    a.bias_tiling = bias_tiling(form);
    return {a, a.bias_tiling.tasks() * (BiasTiling::kSide / spec.own_tokens()) * (BiasTiling::kSide / spec.step)};
  }
  const int64_t heads = form.samples * (spec.owns_keys() ? form.key_heads() : form.heads);
  if (form.causal) {
    constexpr Bytes kCohortBytes = 16_MiB;
    const Bytes swept = 4 * form.head_size * (spec.owns_keys() ? form.queries * form.sharing : form.keys);
    a.cohort = static_cast<int>(std::clamp<int64_t>(kCohortBytes / swept, 1, heads));
  }
  Launch launch{a, heads * ceil_div(spec.own_count(), spec.own_tokens())};
  if (!spec.hopper) return launch;
  const auto tensor = [&](const TokenRows& rows, bool of_keys) {
    return TiledTensor{rows.data,
                       rows.tokens,
                       rows.stride,
                       form.head_size,
                       of_keys == spec.owns_keys() ? spec.own_tokens() : spec.step,
                       of_keys ? form.key_heads() : form.heads,
                       form.samples};
  };
  launch.tensors = {tensor(data.q, false), tensor(data.dy, false), tensor(data.k, true), tensor(data.v, true)};
  return launch;
}

std::string source_of(const Spec& s) {
  std::string fields = fmt::format("s.job = Job({});", static_cast<int>(s.job));
#define SNUG_SET(name) fields += fmt::format(" s." #name " = {};", s.name)
  SNUG_SET(bf16), SNUG_SET(turing), SNUG_SET(hopper), SNUG_SET(head_size), SNUG_SET(sequences), SNUG_SET(heads),
      SNUG_SET(sharing);
  SNUG_SET(queries), SNUG_SET(keys), SNUG_SET(behind), SNUG_SET(ahead), SNUG_SET(query_bias_stride);
  SNUG_SET(key_bias_stride), SNUG_SET(packed), SNUG_SET(masked), SNUG_SET(segmented), SNUG_SET(biased);
  SNUG_SET(drops), SNUG_SET(written_dropout), SNUG_SET(fills), SNUG_SET(warps), SNUG_SET(tiles), SNUG_SET(step);
  SNUG_SET(narrow_step), SNUG_SET(holds), SNUG_SET(stages), SNUG_SET(ahead_steps), SNUG_SET(prefetches);
#undef SNUG_SET
  return source_start(s.bf16, s.turing, s.hopper, fields) +
         fmt::format(R"({}
static_assert(sizeof(snug::mma::Arguments) == {} && snug::mma::spec().shared_bytes() == {});
extern "C" __global__ void __launch_bounds__({}, {}) {}(const __grid_constant__ snug::mma::Arguments arguments) {{
  snug::mma::run_block(arguments);
}}
)",
                     kKernelText, sizeof(Arguments), s.shared_bytes(), s.threads(), s.resident_blocks, kKernelName);
}

}  // namespace snug::mma
