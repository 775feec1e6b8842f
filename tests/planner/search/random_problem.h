#pragma once

#include "snug/planner/search/problem.h"
#include "snug/planner/search/random.h"

namespace snug::search::testing {

/// With `traits`, tasks also get scratch, side effects, second outputs, tokens of no size and overwrites.
inline Problem random_problem(uint64_t seed, int tasks, bool traits) {
  Random random(seed);
  Problem problem;
  std::vector<int64_t>& bytes = problem.tensor_bytes;
  for (int number = 0; number < tasks; ++number) {
    Task& task = problem.tasks.emplace_back();
    task.cost = 1 + random.below(20);
    const int known = static_cast<int>(bytes.size());
    if (known > 0 && !random.one_in(6)) task.reads.push_back(known - 1);
    for (int i = known == 0 ? 0 : random.below(3); i > 0; --i) task.reads.push_back(random.below(known));
    for (int write = 0, count = traits && random.one_in(4) ? 2 : 1; write < count; ++write) {
      task.writes.push_back(static_cast<int>(bytes.size()));
      bytes.push_back(random.below(10) + (traits ? 0 : 1));
      if (!traits || task.reads.empty() || !random.one_in(3)) continue;
      bytes.back() = bytes[task.reads[random.below(std::ssize(task.reads))]];
      for (int read = 0; read < std::ssize(task.reads); ++read) {
        if (bytes[task.reads[read]] == bytes.back()) task.overwrites.push_back({write, read});
      }
    }
    if (traits && random.one_in(4)) task.scratch_bytes = random.below(8);
    task.repeatable = !traits || !random.one_in(8);
  }
  return problem;
}

}  // namespace snug::search::testing
