#pragma once

#include <iterator>
#include <optional>

#include "snug/train/data/dataset.h"
#include "snug/train/loop/trainer.h"

namespace snug {

struct LoaderOptions {
  bool shuffle = true;
  /// Each epoch's order and augmentation follow from this and the epoch's number.
  uint64_t seed = 0;
  /// How many batches a pass gives, repeating the data as needed. 0 means one epoch.
  int64_t batches = 0;
  /// Where to start in the endless sequence of epochs, so that a run can resume. `batches` counts from here. By default
  /// it is the start of an epoch that follows from the trainer's steps, so a loader made later has another order.
  std::optional<int64_t> first_batch;
  /// What `Sample::augments` says.
  bool augment = true;
};

/// The height and width of "inputs" in each variant of the trainer's model. Empty if there is only one.
std::vector<Size2> input_sizes(const Trainer& trainer);

/// Each of several input sizes has batches of its own, so it may have a short one too.
int64_t batches_per_epoch(const Dataset& data, int64_t batch, const std::vector<Size2>& sizes = {});

/// Batches for a trainer, each made on worker threads while the one before is used. Each pass starts where the one
/// before would have ended, so it is a new epoch. No sample is dropped; if an epoch's last batch would be less than
/// half full, it shares evenly with the one before. A batch is valid until the next is taken. If the model has several
/// input shapes, a sample goes with the one that it would leave the least padding in, and each batch is of one shape.
/// Each of several ranks reads and gets only its own share of a batch, which may be empty.
class Loader {
 public:
  class Iterator {
   public:
    const Batch& operator*() const { return *batch_; }
    Iterator& operator++() {
      batch_ = loader_->next();
      return *this;
    }
    bool operator==(std::default_sentinel_t /*end*/) const { return batch_ == nullptr; }

   private:
    friend class Loader;
    explicit Iterator(Loader* loader) : loader_(loader), batch_(loader->next()) {}

    Loader* loader_;
    const Batch* batch_;
  };

  /// Throws what `Dataset::check` does, and on the CPU a BudgetError if the plan leaves no room to read the data.
  Loader(std::shared_ptr<const Dataset> data, const Trainer& trainer, const LoaderOptions& options = {});
  /// Over the training part.
  Loader(const Data& data, const Trainer& trainer, const LoaderOptions& options = {})
      : Loader(data.train, trainer, options) {}
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;
  ~Loader();

  /// The number of batches in a pass.
  int64_t size() const;
  /// How long the consumer has waited for batches so far, the first included.
  double waited_seconds() const;
  /// The data set's indices of the samples in the batch that was taken last.
  const std::vector<int64_t>& indices() const;
  Iterator begin();
  static std::default_sentinel_t end() { return {}; }

 private:
  const Batch* next();

  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace snug
