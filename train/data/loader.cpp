#include "snug/train/data/loader.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstring>
#include <mutex>
#include <thread>
#include <utility>

#include "snug/runtime/arithmetic.h"
#include "snug/runtime/cpu/parallel.h"
#include "snug/runtime/fail.h"
#include "snug/runtime/random.h"
#include "snug/train/data/batch_order.h"
#include "snug/train/data/data_checks.h"
#include "snug/train/data/layout.h"

namespace snug {
namespace {

const Dataset& expect_readable(const std::shared_ptr<const Dataset>& data, const Trainer& trainer) {
  if (!data || data->size() < 1) reject("the data set is empty");
  check_data({data}, trainer);
  return *data;
}

// The epoch that a loader starts with by default. After whole epochs it is the next, as in one long pass. After any
// other number of steps it is one that no other number gives.
int64_t epoch_after(int64_t steps, int64_t batches_per_epoch) {
  constexpr int64_t kSpacing = 1 << 20;
  return steps % batches_per_epoch == 0 ? steps / batches_per_epoch : steps % (int64_t{1} << 40) * kSpacing;
}

}  // namespace

std::vector<Size2> input_sizes(const Trainer& trainer) {
  std::vector<Size2> sizes;
  for (size_t variant = 0; trainer.variant_count() > 1 && variant < trainer.variant_count(); ++variant) {
    const std::vector<Field>& fields = trainer.fields(variant);
    const auto inputs = std::ranges::find(fields, "inputs", &Field::name);
    if (inputs == fields.end() || inputs->sample_shape.size() < 2)
      reject(
          "a loader chooses among a model's shapes by the height and width of its 'inputs', and this model has none");
    sizes.emplace_back(inputs->sample_shape.end()[-2], inputs->sample_shape.back());
  }
  return sizes;
}

int64_t batches_per_epoch(const Dataset& data, int64_t batch, const std::vector<Size2>& sizes) {
  if (batch < 1) reject("the batch must be at least 1, not {}", batch);
  return BatchOrder(data, batch, sizes).batches_per_epoch();
}

class Loader::Impl {
 public:
  Impl(std::shared_ptr<const Dataset> data, const Trainer& trainer, const LoaderOptions& options)
      : data_(std::move(data)),
        options_(options),
        rank_(trainer.device().rank()),
        ranks_(trainer.device().ranks()),
        order_(expect_readable(data_, trainer), trainer.batch_size(), input_sizes(trainer)),
        normalization_(data_->preparation().normalization),
        parallel_(may_read_in_parallel(*data_, trainer)),
        first_epoch_(options.first_batch ? 0 : epoch_after(trainer.steps(), order_.batches_per_epoch())),
        pass_start_(options.first_batch.value_or(0)) {
    if (options.batches < 0) reject("the number of batches cannot be negative");
    if (pass_start_ < 0) reject("the first batch's number cannot be negative");
    if (options.batches == 0) options_.batches = order_.batches_per_epoch();
    for (size_t variant = 0; variant < trainer.variant_count(); ++variant) variants_.push_back(trainer.fields(variant));
    for (size_t f = 0; f < variants_[0].size(); ++f) {
      Bytes largest = 0;
      for (const std::vector<Field>& fields : variants_) largest = std::max(largest, sample_bytes(fields[f]));
      for (Buffer& buffer : buffers_)
        buffer.storage.emplace_back(ceil_div(std::min(trainer.batch_size(), data_->size()), ranks_) * largest);
    }
    worker_ = std::thread([this] { work(); });
  }
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl() { stop(); }

  // The first pass's batches are made from the start, and a later one's only once it is asked for.
  void begin_pass() {
    if (!std::exchange(begun_, true)) return;
    stop();
    pass_start_ += size();
    taken_ = made_ = released_ = 0;
    stopping_ = false;
    failure_ = nullptr;
    worker_ = std::thread([this] { work(); });
  }

  int64_t size() const { return options_.batches; }
  double waited_seconds() const { return waited_.count(); }
  const std::vector<int64_t>& indices() const { return indices_; }

  const Batch* next() {
    if (taken_ == size()) return nullptr;
    announce([&] { released_ = taken_; });
    std::unique_lock lock(mutex_);
    const auto start = std::chrono::steady_clock::now();
    changed_.wait(lock, [&] { return made_ > taken_ || failure_; });
    waited_ += std::chrono::steady_clock::now() - start;
    if (made_ == taken_) std::rethrow_exception(failure_);
    const Buffer& buffer = buffers_[taken_++ % buffers_.size()];
    indices_ = buffer.indices;
    return &buffer.batch;
  }

 private:
  struct Buffer {
    std::vector<std::vector<std::byte>> storage;  // by field
    std::vector<int64_t> indices;
    Batch batch;
  };

  static Bytes sample_bytes(const Field& field) { return element_count(field.sample_shape) * size_of(field.dtype); }

  template <typename Change>
  void announce(const Change& change) {
    const std::lock_guard lock(mutex_);
    change();
    changed_.notify_all();
  }

  void stop() {
    announce([&] { stopping_ = true; });
    if (worker_.joinable()) worker_.join();
  }

  void work() {
    try {
      for (int64_t number = 0; number < size(); ++number) {
        std::unique_lock lock(mutex_);
        changed_.wait(lock, [&] { return stopping_ || number < released_ + std::ssize(buffers_); });
        if (stopping_) return;
        lock.unlock();
        const auto [epoch, batch] = std::div(pass_start_ + number, order_.batches_per_epoch());
        if (number == 0 || batch == 0) start_epoch(first_epoch_ + epoch, batch);
        fill(buffers_[number % buffers_.size()]);
        announce([&] { ++made_; });
      }
    } catch (...) {
      announce([&] { failure_ = std::current_exception(); });
    }
  }

  void start_epoch(int64_t epoch, int64_t first_batch) {
    augment_key_ = random_bits(random_key(options_.seed, "augment"), epoch);
    order_.start_epoch(options_.shuffle ? std::optional(random_bits(random_key(options_.seed, "shuffle"), epoch))
                                        : std::nullopt);
    std::vector<int64_t> skipped;
    for (int64_t batch = 0; batch < first_batch; ++batch) order_.next(skipped);
  }

  // Shares differ by at most one sample, and the first ranks have the larger ones.
  void keep_own_share(std::vector<int64_t>& indices) const {
    const auto [each, left] = std::div(std::ssize(indices), ranks_);
    indices.erase(indices.begin(), indices.begin() + rank_ * each + std::min(rank_, left));
    indices.resize(each + (rank_ < left ? 1 : 0));
  }

  void read_sample(Buffer& buffer, const std::vector<Field>& fields, int64_t place) const {
    std::vector<void*> targets(fields.size());
    for (size_t f = 0; f < fields.size(); ++f) {
      std::byte* target = &buffer.storage[f][place * sample_bytes(fields[f])];
      cpu::parallel_for(sample_bytes(fields[f]), sizeof(float) * kLargeSample,
                        [&](int64_t first, int64_t count) { std::memset(target + first, 0, count); });
      targets[f] = target;
    }
    const int64_t index = buffer.indices[place];
    data_->read(index,
                Sample(fields, std::move(targets), random_bits(augment_key_, index), options_.augment, normalization_));
  }

  void fill(Buffer& buffer) {
    const std::vector<Field>& fields = variants_[order_.next(buffer.indices)];
    keep_own_share(buffer.indices);
    const int64_t count = std::ssize(buffer.indices);
    cpu::parallel_for(count, parallel_ ? 1 : count + 1, [&](int64_t first, int64_t length) {
      for (int64_t i = first; i < first + length && !stopping_; ++i) read_sample(buffer, fields, i);
    });
    buffer.batch.clear();
    for (size_t f = 0; f < fields.size(); ++f) {
      Shape shape = fields[f].sample_shape;
      shape.insert(shape.begin(), count);
      const auto view = [&]<typename T>(T) {
        return TensorView(std::span(reinterpret_cast<const T*>(buffer.storage[f].data()), element_count(shape)), shape);
      };
      const DType dtype = fields[f].dtype;
      TensorView tensor = dtype == DType::f32 ? view(float{}) : dtype == DType::u8 ? view(uint8_t{}) : view(int64_t{});
      tensor.source = data_;
      buffer.batch.emplace(fields[f].name, std::move(tensor));
    }
  }

  std::shared_ptr<const Dataset> data_;
  std::vector<std::vector<Field>> variants_;
  LoaderOptions options_;
  int64_t rank_;
  int64_t ranks_;
  BatchOrder order_;
  NormalizeOptions normalization_;
  bool parallel_;
  int64_t first_epoch_;
  int64_t pass_start_;  // in batches from the start of that epoch
  bool begun_ = false;
  uint64_t augment_key_ = 0;
  std::array<Buffer, 2> buffers_;  // one in use and one being made; the plan's overhead counts two
  int64_t taken_ = 0;
  std::vector<int64_t> indices_;
  std::chrono::duration<double> waited_{};

  std::mutex mutex_;
  std::condition_variable changed_;
  int64_t made_ = 0;
  int64_t released_ = 0;
  std::atomic<bool> stopping_ = false;
  std::exception_ptr failure_;
  std::thread worker_;
};

Loader::Loader(std::shared_ptr<const Dataset> data, const Trainer& trainer, const LoaderOptions& options)
    : impl_(std::make_unique<Impl>(std::move(data), trainer, options)) {}

Loader::~Loader() = default;

int64_t Loader::size() const { return impl_->size(); }

double Loader::waited_seconds() const { return impl_->waited_seconds(); }

const std::vector<int64_t>& Loader::indices() const { return impl_->indices(); }

Loader::Iterator Loader::begin() {
  impl_->begin_pass();
  return Iterator(this);
}

const Batch* Loader::next() { return impl_->next(); }

}  // namespace snug
