#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "snug/ops/ops.h"
#include "snug/train/data/batch.h"

namespace snug {

/// How a picture is fitted to the model's input.
enum class Resize : uint8_t {
  crop,   // the short side to size * 256/224, then the centre
  whole,  // stretched, and never cropped, not by augmentation either
  pad,    // the same, but with its aspect ratio kept: it lies at the top left, and the rest is plain grey
};

/// Which samples were held out of a training set.
struct ValSplit {
  double share = 0;
  uint64_t seed = 0;
  /// By class. A sample is held out if the hash of its name is below the cut, whichever others come or go.
  std::vector<uint64_t> cuts;

  bool operator==(const ValSplit&) const = default;
};

/// What a data set does to its samples.
struct Preparation {
  std::optional<Resize> resize;
  bool augmented = false;
  ValSplit split;
  NormalizeOptions normalization;  // of pictures that become floats
};

/// One sample's place in a batch, which a data set fills. Every value starts as 0.
class Sample {
 public:
  const std::vector<Field>& fields() const { return *fields_; }
  /// These throw InputError if the model has no such input.
  const Field& field(std::string_view name) const;
  std::span<float> floats(std::string_view name) const;
  std::span<int64_t> integers(std::string_view name) const;
  std::span<uint8_t> bytes(std::string_view name) const;
  /// A seed for augmenting this sample. It follows from the loader's seed, the epoch and the sample's index alone.
  uint64_t random_key() const { return random_key_; }
  /// False while the data is scored.
  bool augments() const { return augments_; }
  /// That of the data set's `preparation`.
  const NormalizeOptions& normalization() const { return normalization_; }

 private:
  friend class Loader;
  Sample(const std::vector<Field>& fields, std::vector<void*> data, uint64_t random_key, bool augments,
         const NormalizeOptions& normalization)
      : fields_(&fields),
        data_(std::move(data)),
        random_key_(random_key),
        augments_(augments),
        normalization_(normalization) {}
  template <typename T>
  std::span<T> values(std::string_view name, DType dtype) const;

  const std::vector<Field>* fields_;
  std::vector<void*> data_;
  uint64_t random_key_;
  bool augments_;
  NormalizeOptions normalization_;
};

class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual int64_t size() const = 0;
  /// Fills every field. Several threads call it at once.
  virtual void read(int64_t index, const Sample& sample) const = 0;

  /// How many classes the labels imply; 0 if the data does not say.
  virtual int64_t classes() const { return 0; }
  /// The shape of one sample's "inputs"; empty if the data takes the model's.
  virtual Shape input_shape() const { return {}; }
  /// Each class's name, and its number of samples; empty if the data does not say.
  virtual std::vector<std::string> class_names() const { return {}; }
  virtual std::vector<int64_t> class_counts() const { return {}; }
  /// The most host memory that it holds, and that a loader with so many threads takes for it, beyond the batches. The
  /// first call may be slow. By default it is the loader's shuffled order, which an override should add to.
  virtual Bytes working_bytes(int /*threads*/) const { return size() * Bytes{sizeof(int64_t)}; }
  /// A sample's own height and width, by which a loader chooses among a model's input shapes; `read` then finds the
  /// choice in the sample's fields. It is asked often, and must not change. Samples with none are spread evenly.
  virtual Size2 sample_size(int64_t /*index*/) const { return {}; }

  /// Throws InputError for whatever it can tell beforehand would go wrong with a model of these inputs. Every loader
  /// calls it before its first batch, so slow work should be done only once.
  virtual void check(const std::vector<Field>& /*fields*/) const {}
  virtual Preparation preparation() const { return {}; }
  /// Every file that it reads, so that no output replaces one.
  virtual void for_each_file(const std::function<void(const std::filesystem::path&)>& /*visit*/) const {}
};

struct Data {
  std::shared_ptr<const Dataset> train;
  std::shared_ptr<const Dataset> held_out;  // may be null
  /// Test data is scored, but never chooses an epoch.
  bool held_out_is_test = false;

  /// For `PlanOptions::data_bytes`: what both parts hold, and what reading either takes.
  Bytes working_bytes(int threads) const;
};

/// Fashion-MNIST's four IDX files, gzipped or not; by default from where Debian's dataset-fashion-mnist puts them.
/// Images are resized to the model's input, copied to each channel, and unless it takes bytes normalised as
/// `normalize` does.
Data fashion_mnist(const std::filesystem::path& folder = "/usr/share/datasets/fashion-mnist");

/// Noise of any shape, shifted by a pattern that follows from the label, so that a model can learn it.
/// Integer "inputs" are random token ids, some of which follow from the label, and no token is masked.
Data synthetic(int64_t samples, uint64_t seed = 0);

/// A safetensors file with a tensor for each of the model's inputs, by name, of any rank and type, with the samples on
/// the first axis. Values are used as they are. Token ids for "inputs" may be named "input_ids", and may come with
/// "attention_mask" or "mask" (else ones) and "token_type_ids" (else zeros). The tensors whose names start with
/// "held_out." are the held-out part; a file with none can be split.
Data tensor_file(const std::filesystem::path& path, const ValSplit& split = {});

}  // namespace snug
