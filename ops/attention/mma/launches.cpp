#include "snug/ops/attention/mma/launches.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "snug/runtime/fail.h"

namespace snug::mma {
namespace {

static_assert(sizeof(QueryNote) == kAttentionRowBytes);

// The files that the kernels are written in, as CMake has joined them.
constexpr const char* kKernelText =
#include <mma_attention.inc>
    ;

// The most that a block may take on every card of this kind.
constexpr Bytes shared_limit(bool turing) { return turing ? 64_KiB : 99_KiB; }

// An estimate of what a thread needs. At the limit, the compiler may still keep a few words in memory.
int registers_for(const Spec& s) {
  const int factors = s.needs_slopes() ? 2 : 1;
  const int sums =
      s.job == Job::bias_gradient ? s.step / 2 : (s.job == Job::key_and_value_gradient ? 16 : 8) * s.slabs();
  const int scores = factors * s.step / 2;
  const int held = s.holds ? factors * 4 * s.slabs() : 4;
  const int by_row = (s.owns_keys() ? 0 : 4) + (s.tagged() ? 2 : 0) + (s.drops ? 2 : 0) + (s.biased ? 6 : 0);
  const int options = (s.masked ? 6 : 0) + (s.segmented ? 8 : 0) + (s.drops ? 8 : 0) + (s.written_dropout ? 16 : 0) +
                      (s.biased ? 12 + s.step / 4 : 0);
  const int others = 48 + (s.row_bytes() > 128 ? 4 : 0) + (s.turing ? 12 : 0) + (s.job == Job::bias_gradient ? 24 : 0);
  return s.tiles * (sums + scores + held + by_row) + 8 * s.chunks_ahead() + options + others;
}

// Whether tiles of `size` pad these tokens little more than tiles of half that size do.
bool fills(int64_t tokens, int size) { return 10 * round_up(tokens, size) <= 11 * round_up(tokens, size / 2); }

// The first tiling that fits. Each operand that a warp reads from shared memory should serve as many products as it
// can, so two tiles come before one. Four warps leave room for a second block, which multiplies while the first is at
// its softmax.
Spec tiled(Spec spec) {
  struct Tiling {
    int warps, tiles, step;
    bool holds;
  };
  constexpr std::array<Tiling, 10> kTilings{{{4, 2, 64, true},
                                             {4, 2, 64, false},
                                             {4, 2, 32, true},
                                             {4, 2, 32, false},
                                             {4, 1, 64, true},
                                             {4, 1, 32, true},
                                             {4, 1, 64, false},
                                             {4, 1, 32, false},
                                             {4, 1, 16, false},
                                             {2, 1, 16, false}}};
  constexpr int kMostRegisters = 255;
  constexpr int kRegisterFile = 65536;
  const bool one_step = spec.job == Job::bias_gradient;
  for (const bool prefetches : {spec.turing, false}) {
    for (const Tiling& tiling : kTilings) {
      if (tiling.tiles > 1 && (one_step || !fills(spec.own_count(), 128))) continue;
      if ((tiling.step > 32 && !fills(spec.other_count(), 64)) || (tiling.holds && one_step)) continue;
      spec.warps = tiling.warps;
      spec.tiles = tiling.tiles;
      spec.step = tiling.step;
      spec.holds = tiling.holds;
      spec.prefetches = prefetches;
      const int registers = registers_for(spec);
      const bool leanest = spec.step == 16 && !prefetches;
      if ((registers > kMostRegisters && !leanest) || spec.shared_bytes() > shared_limit(spec.turing)) continue;
      if (spec.chunks_ahead() > kMostChunksAhead) continue;
      // On Turing a second block must fit within the same limit, which narrow heads allow.
      if (spec.turing && spec.step > 16 && spec.row_bytes() <= 128 && spec.shared_bytes() > shared_limit(true) / 2)
        continue;
      spec.resident_blocks =
          std::clamp(kRegisterFile / (spec.threads() * static_cast<int>(round_up(registers, 8))), 1, 4);
      return spec;
    }
  }
  fail("attention has no tiling for heads of {}", spec.head_size);
}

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
  const auto spec = [&](Job job) {
    return tiled(
        {.job = job,
         .bf16 = dtype == DType::bf16,
         .turing = architecture<
             80, .head_size = static_cast<int>(form.head_size), .sequences = static_cast<int>(form.sequences),
             .heads = static_cast<int>(form.heads), .sharing = static_cast<int>(form.sharing),
             .queries = static_cast<int>(form.queries), .keys = static_cast<int>(form.keys),
             .behind = static_cast<int>(form.behind()), .ahead = static_cast<int>(form.ahead()),
             .query_bias_stride = static_cast<int>(form.bias.strides().query),
             .key_bias_stride = static_cast<int>(form.bias.strides().key), .packed = form.packed, .masked = form.masked,
             .segmented = form.segmented, .biased = form.biased, .drops = form.dropout> 0,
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
  return {a, heads * ceil_div(spec.own_count(), spec.own_tokens())};
}

std::string source_of(const Spec& s) {
  std::string fields = fmt::format("s.job = Job({});", static_cast<int>(s.job));
#define SNUG_SET(name) fields += fmt::format(" s." #name " = {};", s.name)
  SNUG_SET(bf16), SNUG_SET(turing), SNUG_SET(head_size), SNUG_SET(sequences), SNUG_SET(heads), SNUG_SET(sharing);
  SNUG_SET(queries), SNUG_SET(keys), SNUG_SET(behind), SNUG_SET(ahead), SNUG_SET(query_bias_stride);
  SNUG_SET(key_bias_stride), SNUG_SET(packed), SNUG_SET(masked), SNUG_SET(segmented), SNUG_SET(biased);
  SNUG_SET(drops), SNUG_SET(written_dropout), SNUG_SET(fills), SNUG_SET(warps), SNUG_SET(tiles), SNUG_SET(step);
  SNUG_SET(holds), SNUG_SET(prefetches);
#undef SNUG_SET
  return fmt::format(
      R"(using uint8_t = unsigned char;
using uint16_t = unsigned short;
using int32_t = int;
using uint32_t = unsigned;
using int64_t = long long;
using uint64_t = unsigned long long;
#define SNUG_FILL_SPEC {}
{}
static_assert(sizeof(snug::mma::Arguments) == {} && snug::mma::spec().shared_bytes() == {});
extern "C" __global__ void __launch_bounds__({}, {}) {}(const __grid_constant__ snug::mma::Arguments arguments) {{
  snug::mma::run_block(arguments);
}}
)",
      fields, kKernelText, sizeof(Arguments), s.shared_bytes(), s.threads(), s.resident_blocks, kKernelName);
}

}  // namespace snug::mma
