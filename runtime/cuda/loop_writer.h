#pragma once

#include <fmt/format.h>

#include <iterator>
#include <string>
#include <utility>

#include "snug/runtime/exec/loop_schedule.h"

namespace snug::cuda {

/// Writes what one thread does at one point of a Loop. In that text, `b3` is the first lane's place on axis 3 and `c3`
/// that of lane `l`; `x5` is what read 5 loaded, `v7` is instruction 7, and `sum2` is the thread's part of output 2.
class LoopWriter {
 public:
  LoopWriter(const Loop& loop, const LoopSchedule& schedule) : loop_(loop), schedule_(schedule) {}

  template <typename... Args>
  void line(fmt::format_string<Args...> pattern, Args&&... args) {
    fmt::format_to(std::back_inserter(text), pattern, std::forward<Args>(args)...);
    text += '\n';
  }
  void open_unrolled(char counter, int64_t count);

  /// Takes `index` apart into places on these axes. Along the last axis it counts in steps of `unit`.
  void decode(const AxisOrder& axes, const std::string& index, char name, int unit);
  std::string address(const Access& access, char name) const;
  /// Empty if every point is.
  std::string inside(const Access& access, char name) const;

  /// Declares room for `count` items of each load that is, or is not, steady.
  void declare_loads(bool steady, int count);
  /// Where a concatenation's part follows from the kept axes alone, picks it.
  void pick_parts();
  void load_all(bool steady, const std::string& item);
  /// Of one element, or of `vector` lanes.
  void load(int read, const std::string& target, char name, bool vector = false);
  void compute_steady();
  /// The instructions that are not steady, and then the stores and sums.
  void compute(const std::string& item);

  std::string text;

 private:
  bool is_loaded(const Instruction& instruction) const;
  bool is_picked(const Read& read) const;
  bool draws_by_words(const Read& read) const;
  void draw_words(int read);
  void open_lanes();
  std::string value(int instruction) const;
  std::string expression(const Instruction& instruction, const std::string& item) const;
  void store(int output);

  const Loop& loop_;
  const LoopSchedule& schedule_;
};

}  // namespace snug::cuda
