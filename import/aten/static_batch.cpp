#include <cmath>
#include <set>

#include "snug/import/aten/table.h"
#include "snug/runtime/fail.h"
#include "snug/runtime/ir/graph.h"

namespace snug::pt2 {
namespace {

constexpr double kSumReduction = 2;

bool adds_up(const Statement& statement) {
  return statement.op == "sum" || statement.number("reduction", 0) == kSumReduction;
}

bool may_divide_by_batch(const Statement& statement, int64_t batch) {
  const double divisor = statement.op == "div" ? statement.number("other", 0) : 0;
  return divisor > 0 && std::fmod(divisor, static_cast<double>(batch)) == 0;
}

// The nearest statement that `wanted` accepts among those that make `value` by plain arithmetic, or null.
template <typename Wanted>
const Statement* find_before(const Program& program, int value, const Wanted& wanted) {
  const std::vector<const Statement*> makers = program.makers();
  std::set<int> seen;
  for (std::vector<int> open{value}; !open.empty();) {
    const int next = open.back();
    open.pop_back();
    const Statement* maker = next >= 0 && seen.insert(next).second ? makers[next] : nullptr;
    if (maker && wanted(*maker)) return maker;
    if (maker && is_among(maker->op, "add sub neg mul to view reshape squeeze"))
      open.insert(open.end(), {maker->tensor(0), maker->tensor(1)});
  }
  return nullptr;
}

}  // namespace

void check_static_batch(const Call& call, const Tensor& result) {
  const Statement& statement = call.statement;
  const Program& program = call.program;
  if (program.dynamic_batch || !result.value || samples_of(result.value) != Samples::summed) return;
  const auto divides = [&](const Statement& other) { return may_divide_by_batch(other, program.batch); };
  const Statement* division = nullptr;
  if (divides(statement) && find_before(program, statement.tensor(0), adds_up)) division = &statement;
  if (adds_up(statement) && call[0].per_sample()) division = find_before(program, statement.tensor(0), divides);
  if (division) {
    reject("a sum over the batch is divided by {}, which may or may not follow the example's batch of {}",
           division->number("other", 0), program.batch);
  }
}

}  // namespace snug::pt2
