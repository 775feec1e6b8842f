#pragma once

#include "snug/ops/attention/mma/rules.cuh"

// How tokens reach shared memory. A feeder loads the block's own tokens once, and the other side's a step at a time,
// while the block works on an earlier step.
namespace snug::mma {

/// One head's tokens in a tensor, each `stride` elements after the last.
struct Rows {
  uint16_t* first;
  int stride;

  SNUG_INLINE uint16_t* at(int token) const { return first + int64_t{token} * stride; }
};

SNUG_INLINE Rows head_rows(uint16_t* tensor, int sample, int tokens, int heads, int head) {
  const int stride = heads * spec().head_size;
  return {tensor + int64_t{sample} * tokens * stride + head * spec().head_size, stride};
}
SNUG_INLINE int packed_heads() { return spec().heads + 2 * (spec().heads / spec().sharing); }
SNUG_INLINE Rows result_rows(uint16_t* tensor, const Place& place) {
  return head_rows(tensor, place.sample, spec().queries, spec().heads, place.head);
}
SNUG_INLINE Rows query_rows(uint16_t* tensor, const Place& place) {
  return head_rows(tensor, place.sample, spec().queries, spec().packed ? packed_heads() : spec().heads, place.head);
}
SNUG_INLINE Rows key_rows(uint16_t* tensor, const Place& place) {
  const int heads = spec().packed ? packed_heads() : spec().heads / spec().sharing;
  return head_rows(tensor, place.sample, spec().keys, heads, place.head / spec().sharing);
}

/// The factor of the scores, or with `index` 1 that of dy . v.
SNUG_INLINE Rows factor_rows(const Arguments& a, const Place& place, bool of_keys, int index) {
  if (of_keys) return key_rows(index == 0 ? a.k : a.v, place);
  return index == 0 ? query_rows(a.q, place) : result_rows(a.dy, place);
}

SNUG_INLINE int64_t query_row(const Place& place, int query) {
  return (int64_t{place.sample} * spec().heads + place.head) * spec().queries + query;
}

/// A block's steps: through a range of the other side's tokens, and for keys once more with each head of the queries
/// that shares them.
struct Course {
  Interval range;
  int first_head;

  SNUG_INLINE Step start() const { return {first_head, range.low}; }
  SNUG_INLINE bool has(const Step& step) const { return step.first <= range.high; }
  SNUG_INLINE Step after(Step step) const {
    step.first += spec().step;
    if (spec().heads_met() > 1 && !has(step) && step.head < first_head + spec().heads_met() - 1) {
      step.first = range.low;
      ++step.head;
    }
    if (++step.stage == spec().stages) {
      step.stage = 0;
      step.lap ^= 1;
    }
    return step;
  }
};

/// The notes on a step's tokens. Each of the first threads brings one token's.
class Notes {
 public:
  SNUG_INLINE Notes(const Arguments& a, const Place& place) : a_(a), sample_(place.sample) {}

  SNUG_INLINE static bool brings_some() { return spec().words() > 0 && thread_index() < spec().step; }
  SNUG_INLINE static int address(const Step& step, int word) {
    return spec().notes(step.stage, word) + 4 * thread_index();
  }

  /// Calls `work(word, source)` for those that lie in global memory.
  template <typename Work>
  SNUG_INLINE void for_each_source(const Step& step, const Work& work) const {
    const int token = least(step.first + thread_index(), spec().other_count() - 1);
    const int64_t place = int64_t{sample_} * spec().keys + token;
    if (spec().notes_shown()) work(spec().shown_word(), a_.mask + place);
    if (spec().segmented) work(spec().segment_word(), a_.segments + place);
    if (!spec().owns_keys()) return;
    const QueryNote* query = a_.notes + query_row({sample_, step.head, 0}, token);
    if (spec().draws()) work(spec().draw_word(), &query->draw);
    work(spec().sum_word(), &query->log2_sum);
    work(spec().delta_word(), &query->delta);
    if (spec().biased) work(spec().peak_word(), &query->peak);
  }
  SNUG_INLINE static void write_draw(const Step& step, const Dropout& dropout) {
    if (spec().draws() && !spec().owns_keys())
      store_shared(address(step, spec().draw_word()), dropout.draw(step.first + thread_index(), true));
  }
  SNUG_INLINE void start(const Step& step, const Dropout& dropout) const {
    for_each_source(step, [&](int word, const void* source) { start_word(address(step, word), source); });
    write_draw(step, dropout);
  }

 private:
  const Arguments& a_;
  int sample_;
};

/// Before Hopper all threads copy, and meet at each step. The next one travels by asynchronous copies, or on Turing in
/// registers.
class ThreadFeeder {
 public:
  SNUG_INLINE ThreadFeeder(const Arguments& a, const Place& place) : a_(a), place_(place), notes_(a, place) {}

  SNUG_INLINE void start_own() const {
    SNUG_UNROLL
    for (int i = 0; i < spec().own_matrices(); ++i) {
      const Rows rows = factor_rows(a_, place_, spec().owns_keys(), i);
      copy_matrix({spec().own_matrix(i), spec().own_tokens()}, rows.at(place_.first), rows.stride,
                  spec().own_count() - place_.first);
    }
  }
  SNUG_INLINE static void await_own() {
    finish_copies();
    sync_block();
  }

  SNUG_INLINE void start(const Step& step, const Dropout& dropout) {
    SNUG_UNROLL
    for (int i = 0; i < 2; ++i) {
      if (!spec().turing) copy(step, i);
      if (!spec().prefetches) continue;
      chunks(step, i, [&](int n, int, const uint16_t* source, bool real) { ahead_[i][n] = load_chunk(source, real); });
    }
    if (!Notes::brings_some()) return;
    if (!spec().turing) return notes_.start(step, dropout);
    notes_.for_each_source(
        step, [&](int word, const void* source) { words_[word] = load_global(static_cast<const uint32_t*>(source)); });
  }

  SNUG_INLINE void await(const Step& step, const Dropout& dropout) {
    if (spec().turing) {
      sync_block();
      SNUG_UNROLL
      for (int i = 0; i < 2; ++i) {
        if (!spec().prefetches) copy(step, i);
        if (!spec().prefetches) continue;
        chunks(step, i, [&](int n, int address, const uint16_t*, bool) { store_shared(address, ahead_[i][n]); });
      }
    }
    if (spec().turing && Notes::brings_some()) {
      notes_.for_each_source(step,
                             [&](int word, const void*) { store_shared(Notes::address(step, word), words_[word]); });
      Notes::write_draw(step, dropout);
    }
    await_own();
  }

 private:
  SNUG_INLINE Rows rows_of(const Step& step, int i) const {
    return factor_rows(a_, {place_.sample, step.head, 0}, !spec().owns_keys(), i);
  }
  SNUG_INLINE void copy(const Step& step, int i) const {
    const Rows rows = rows_of(step, i);
    copy_matrix(step.matrix(i), rows.at(step.first), rows.stride, spec().other_count() - step.first);
  }
  template <typename Work>
  SNUG_INLINE void chunks(const Step& step, int i, const Work& work) const {
    const Rows rows = rows_of(step, i);
    for_each_chunk(step.matrix(i), rows.at(step.first), rows.stride, spec().other_count() - step.first, work);
  }

  const Arguments& a_;
  Place place_;
  Notes notes_;
  Chunk ahead_[2][kMostChunksAhead];
  uint32_t words_[kMostWords];
};

/// On Hopper one thread asks the copy engine for whole tiles. Each stage has a barrier that tells when it is full, and
/// one that tells when all warps have left it. So teams never meet, and one multiplies while another is at its softmax.
class TileFeeder {
 public:
  SNUG_INLINE TileFeeder(const Arguments& a, const Place& place, int warp)
      : a_(a), place_(place), notes_(a, place), warp_(warp) {}

  SNUG_INLINE void start_own() const {
    if (warp_ == 0 && elected()) {
      make_barrier(spec().own_barrier(), 1);
      SNUG_UNROLL
      for (int stage = 0; stage < spec().stages; ++stage) {
        make_barrier(spec().full_barrier(stage), spec().words() > 0 ? spec().step : 1);
        make_barrier(spec().empty_barrier(stage), spec().words() > 0 ? spec().threads() : spec().warps);
      }
      publish_barriers();
      SNUG_UNROLL
      for (int i = 0; i < spec().own_matrices(); ++i)
        copy({spec().own_matrix(i), spec().own_tokens()}, spec().owns_keys(), i, place_, spec().own_barrier());
      arrive(spec().own_barrier());
    }
    sync_block();
  }
  SNUG_INLINE static void await_own() { await_phase(spec().own_barrier(), 0); }

  SNUG_INLINE void start(const Step& step, const Dropout& dropout) const {
    if (!feeds()) return;
    const int full = spec().full_barrier(step.stage);
    await_phase(spec().empty_barrier(step.stage), step.lap ^ 1);
    if (warp_ == 0 && elected()) {
      SNUG_UNROLL
      for (int i = 0; i < 2; ++i)
        copy(step.matrix(i), !spec().owns_keys(), i, {place_.sample, step.head, step.first}, full);
      if (spec().words() == 0) arrive(full);
    }
    if (spec().words() > 0) notes_.start(step, dropout);
  }
  /// A step with notes is not full before this.
  SNUG_INLINE void finish_notes(int stage) const {
    if (spec().words() == 0 || !feeds()) return;
    finish_copies();
    arrive(spec().full_barrier(stage));
  }
  SNUG_INLINE static void await(const Step& step) { await_phase(spec().full_barrier(step.stage), step.lap); }
  /// Lanes that have read notes all arrive, so that NVIDIA's race checker sees each of them leave.
  SNUG_INLINE static void leave(const Step& step) {
    sync_warp();
    if (spec().words() > 0 || elected()) arrive(spec().empty_barrier(step.stage));
  }

 private:
  SNUG_INLINE bool feeds() const { return warp_ < (spec().words() > 0 ? spec().step / 32 : 1); }
  SNUG_INLINE void copy(Matrix to, bool of_keys, int index, const Place& from, int barrier) const {
    const int head = of_keys ? from.head / spec().sharing : from.head;
    expect_bytes(barrier, to.rows * spec().row_bytes());
    SNUG_UNROLL
    for (int feature = 0; feature < spec().head_size; feature += 64) {
      start_tile(to.after(to.address, 0, feature / 8), a_.maps[(of_keys ? 2 : 0) + index], feature, head, from.first,
                 from.sample, barrier);
    }
  }

  const Arguments& a_;
  Place place_;
  Notes notes_;
  int warp_;
};

/// The one that the card has.
class Feeder {
 public:
  /// It starts to load the block's own tokens.
  SNUG_INLINE Feeder(const Arguments& a, const Place& place, int warp) : threads_(a, place), tiles_(a, place, warp) {
    spec().hopper ? tiles_.start_own() : threads_.start_own();
  }

  /// Starts the first steps, runs `meanwhile()`, and waits for the block's own tokens.
  template <typename Meanwhile>
  SNUG_INLINE void begin(const Course& course, const Dropout& dropout, const Meanwhile& meanwhile) {
    next_ = course.start();
    int started = 0;
    SNUG_UNROLL
    for (int i = 0; i < spec().ahead_steps; ++i) started += start_next(course, dropout) ? 1 : 0;
    meanwhile();
    if (!spec().hopper) return ThreadFeeder::await_own();
    SNUG_UNROLL
    for (int stage = 0; stage < spec().ahead_steps; ++stage) {
      if (stage < started) tiles_.finish_notes(stage);
    }
    TileFeeder::await_own();
  }
  /// The warp may read the step after this, until it leaves it.
  SNUG_INLINE void enter(const Course& course, const Step& step, const Dropout& dropout) {
    if (!spec().hopper) {
      threads_.await(step, dropout);
      next_ = course.after(step);  // as it is already, but so it needs no registers
    }
    const int stage = next_.stage;
    travelling_ = start_next(course, dropout) ? stage : -1;
    if (spec().hopper) TileFeeder::await(step);
  }
  /// Once in each step, and best a while after entering it.
  SNUG_INLINE void catch_up() const {
    if (spec().hopper && travelling_ >= 0) tiles_.finish_notes(travelling_);
  }
  SNUG_INLINE static void leave(const Step& step) {
    if (spec().hopper) TileFeeder::leave(step);
  }

 private:
  SNUG_INLINE bool start_next(const Course& course, const Dropout& dropout) {
    if (!course.has(next_)) return false;
    spec().hopper ? tiles_.start(next_, dropout) : threads_.start(next_, dropout);
    next_ = course.after(next_);
    return true;
  }

  ThreadFeeder threads_;
  TileFeeder tiles_;
  Step next_;
  int travelling_ = -1;  // the stage that was started last
};

}  // namespace snug::mma
