#pragma once

#include <optional>

#include "snug/train/data/dataset.h"

namespace snug {

/// Which samples make up each batch of an epoch. A batch is of one variant of the model, and holds the first sample of
/// the epoch's order that is still unused, and the next ones that go with the same variant.
///
/// A batch of a few samples would get a full step, and move batch norm's statistics in full. So none has less than half
/// the size: a variant's last two share evenly, and in a shuffled epoch a rare variant borrows from the others.
class BatchOrder {
 public:
  /// `sizes` are those of the variants' images; none stands for a single variant. The data must outlive this.
  BatchOrder(const Dataset& data, int64_t batch, std::vector<Size2> sizes);

  int64_t batches_per_epoch() const { return batches_per_epoch_; }

  /// With no key, the order is the data's own.
  void start_epoch(std::optional<uint64_t> shuffle_key);
  /// Gives the next batch's variant, and its samples in `indices`.
  size_t next(std::vector<int64_t>& indices);

 private:
  struct Queue {
    int64_t samples = 0;
    int64_t batches = 0;
    int64_t place = 0;  // in the order, of its first unused sample
  };

  size_t nearest_variant(int64_t index) const;
  size_t variant_at(int64_t place) const;
  void lend_to_rare_variants();
  int64_t next_size(const Queue& queue) const;
  int64_t index_at(int64_t place) const { return order_.empty() ? place : order_[place]; }
  int64_t find(size_t variant, int64_t from) const;

  const Dataset& data_;
  int64_t batch_;
  std::vector<Size2> sizes_;
  int64_t batches_per_epoch_ = 0;
  std::vector<int64_t> order_;
  std::vector<Queue> whole_;  // by variant, for a whole epoch
  std::vector<Queue> left_;
  std::map<int64_t, size_t> lent_;  // the borrower, by place
};

}  // namespace snug
