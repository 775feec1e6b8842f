#include "snug/train/loader.h"

#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <numeric>
#include <thread>

#include "snug/runtime/arithmetic.h"
#include "snug/runtime/cpu/parallel.h"
#include "snug/runtime/fail.h"
#include "snug/runtime/random.h"

namespace snug {

class Loader::Impl {
 public:
  Impl(std::shared_ptr<const Dataset> data, const Trainer& trainer, const LoaderOptions& options)
      : data_(std::move(data)), fields_(trainer.fields()), batch_size_(trainer.batch_size()), options_(options) {
    if (!data_ || data_->size() < 1) reject("the data set is empty");
    if (options.batches < 0) reject("the number of batches cannot be negative");
    if (options.first_batch < 0) reject("the first batch's number cannot be negative");
    if (options.batches == 0) options_.batches = batches_per_epoch();
    for (Buffer& buffer : buffers_) {
      for (const Field& field : fields_)
        buffer.storage.emplace_back(std::min(batch_size_, data_->size()) * sample_bytes(field));
    }
    worker_ = std::thread([this] { work(); });
  }
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl() {
    announce([&] { stopping_ = true; });
    worker_.join();
  }

  int64_t size() const { return options_.batches; }
  double waited_seconds() const { return waited_.count(); }

  const Batch* next() {
    if (taken_ == size()) return nullptr;
    announce([&] { released_ = taken_; });
    std::unique_lock lock(mutex_);
    const auto start = std::chrono::steady_clock::now();
    changed_.wait(lock, [&] { return made_ > taken_ || failure_; });
    waited_ += std::chrono::steady_clock::now() - start;
    if (made_ == taken_) std::rethrow_exception(failure_);
    return &buffers_[taken_++ % buffers_.size()].batch;
  }

 private:
  struct Buffer {
    std::vector<std::vector<std::byte>> storage;  // by field
    Batch batch;
  };

  static Bytes sample_bytes(const Field& field) { return element_count(field.sample_shape) * size_of(field.dtype); }
  int64_t batches_per_epoch() const { return ceil_div(data_->size(), batch_size_); }

  template <typename Change>
  void announce(const Change& change) {
    const std::lock_guard lock(mutex_);
    change();
    changed_.notify_all();
  }

  void work() {
    try {
      for (int64_t number = 0; number < size(); ++number) {
        std::unique_lock lock(mutex_);
        changed_.wait(lock, [&] { return stopping_ || number < released_ + std::ssize(buffers_); });
        if (stopping_) return;
        lock.unlock();
        const auto [epoch, batch] = std::div(options_.first_batch + number, batches_per_epoch());
        if (number == 0 || batch == 0) start_epoch(epoch);
        fill(buffers_[number % buffers_.size()], batch * batch_size_);
        announce([&] { ++made_; });
      }
    } catch (...) {
      announce([&] { failure_ = std::current_exception(); });
    }
  }

  // Not std::shuffle, whose order differs between standard libraries.
  void start_epoch(int64_t epoch) {
    augment_key_ = random_bits(random_key(options_.seed, "augment"), epoch);
    if (!options_.shuffle) return;
    order_.resize(data_->size());
    std::iota(order_.begin(), order_.end(), 0);
    const uint64_t key = random_bits(random_key(options_.seed, "shuffle"), epoch);
    for (size_t i = order_.size(); i > 1; --i) std::swap(order_[i - 1], order_[random_bits(key, i) % i]);
  }

  void fill(Buffer& buffer, int64_t first) {
    const int64_t count = std::min(batch_size_, data_->size() - first);
    cpu::parallel_for(count, 1, [&](int64_t i, int64_t /*one*/) {
      if (stopping_) return;
      std::vector<void*> targets(fields_.size());
      for (size_t f = 0; f < fields_.size(); ++f) targets[f] = &buffer.storage[f][i * sample_bytes(fields_[f])];
      const int64_t index = options_.shuffle ? order_[first + i] : first + i;
      data_->read(index, Sample(fields_, std::move(targets), random_bits(augment_key_, index)));
    });
    buffer.batch.clear();
    for (size_t f = 0; f < fields_.size(); ++f) {
      Shape shape = fields_[f].sample_shape;
      shape.insert(shape.begin(), count);
      const auto view = [&]<typename T>(T) {
        return TensorView(std::span(reinterpret_cast<const T*>(buffer.storage[f].data()), element_count(shape)), shape);
      };
      const DType dtype = fields_[f].dtype;
      buffer.batch.emplace(fields_[f].name, dtype == DType::f32  ? view(float{})
                                            : dtype == DType::u8 ? view(uint8_t{})
                                                                 : view(int64_t{}));
    }
  }

  std::shared_ptr<const Dataset> data_;
  std::vector<Field> fields_;
  int64_t batch_size_;
  LoaderOptions options_;
  std::vector<int64_t> order_;
  uint64_t augment_key_ = 0;
  std::array<Buffer, 2> buffers_;  // one in use and one being made; the plan's overhead counts two
  int64_t taken_ = 0;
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

const Batch* Loader::next() { return impl_->next(); }

}  // namespace snug
