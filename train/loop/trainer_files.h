#pragma once

#include <mutex>

#include "snug/train/files/provenance.h"
#include "snug/train/files/state_file.h"
#include "snug/train/loop/slot_io.h"
#include "snug/train/loop/trainer.h"

namespace snug {

/// What a run needs of a trainer to write its files, beyond the public calls.
struct TrainerFiles {
  explicit TrainerFiles(Trainer& trainer);

  std::mutex& mutex;  // held while `io` is used
  const SlotIo& io;
  Provenance& provenance;
  const Position& position;
  const std::vector<std::vector<Field>>& variants;
};

}  // namespace snug
