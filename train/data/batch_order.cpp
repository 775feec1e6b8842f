#include "snug/train/data/batch_order.h"

#include <algorithm>
#include <numeric>

#include "snug/runtime/arithmetic.h"
#include "snug/runtime/random.h"

namespace snug {
namespace {

double ratio(int64_t a, int64_t b) { return static_cast<double>(a) / static_cast<double>(b); }
double distance_from_1(double factor) { return std::max(factor, 1 / factor); }

// How much padding a picture leaves when it is scaled to fit, and then how far it is scaled.
std::pair<double, double> waste(Size2 picture, Size2 canvas) {
  return {distance_from_1(ratio(picture.height * canvas.width, picture.width * canvas.height)),
          distance_from_1(ratio(picture.height, canvas.height))};
}

}  // namespace

BatchOrder::BatchOrder(const Dataset& data, int64_t batch, std::vector<Size2> sizes)
    : data_(data), batch_(batch), sizes_(std::move(sizes)), whole_(std::max<size_t>(1, sizes_.size())) {
  if (whole_.size() == 1) {
    whole_[0].samples = data.size();
  } else {
    for (int64_t index = 0; index < data.size(); ++index) ++whole_[nearest_variant(index)].samples;
  }
  for (Queue& queue : whole_) {
    queue.batches = ceil_div(queue.samples, batch);
    batches_per_epoch_ += queue.batches;
  }
}

size_t BatchOrder::nearest_variant(int64_t index) const {
  if (whole_.size() == 1) return 0;
  const Size2 own = data_.sample_size(index);
  // Not the index itself, which a label often follows.
  if (own.height < 1 || own.width < 1) return random_bits(random_key(0, "variant"), index) % sizes_.size();
  return std::ranges::min_element(sizes_, {}, [&](Size2 size) { return waste(own, size); }) - sizes_.begin();
}

size_t BatchOrder::variant_at(int64_t place) const {
  const auto lent = lent_.find(place);
  return lent == lent_.end() ? nearest_variant(index_at(place)) : lent->second;
}

int64_t BatchOrder::find(size_t variant, int64_t from) const {
  while (from < data_.size() && variant_at(from) != variant) ++from;
  return from;
}

void BatchOrder::lend_to_rare_variants() {
  const auto spare = [&](const Queue& queue) { return queue.samples - queue.batches * (batch_ / 2); };
  for (size_t variant = 0; variant < left_.size(); ++variant) {
    for (int64_t place = 0; place < data_.size() && spare(left_[variant]) < 0; ++place) {
      Queue& lender = left_[variant_at(place)];
      if (spare(lender) <= 0) continue;
      lent_[place] = variant;
      --lender.samples;
      ++left_[variant].samples;
    }
  }
}

// Not std::shuffle, whose order differs between standard libraries.
void BatchOrder::start_epoch(std::optional<uint64_t> shuffle_key) {
  order_.resize(shuffle_key ? data_.size() : 0);
  std::iota(order_.begin(), order_.end(), 0);
  const uint64_t key = shuffle_key.value_or(0);
  for (size_t i = order_.size(); i > 1; --i) std::swap(order_[i - 1], order_[random_bits(key, i) % i]);
  left_ = whole_;
  lent_.clear();
  if (shuffle_key) lend_to_rare_variants();
  for (size_t variant = 0; variant < left_.size(); ++variant) left_[variant].place = find(variant, 0);
}

int64_t BatchOrder::next_size(const Queue& queue) const {
  if (queue.batches == 2 && 2 * (queue.samples - batch_) < batch_) return ceil_div(queue.samples, int64_t{2});
  return std::min(batch_, queue.samples - (queue.batches - 1) * (batch_ / 2));
}

size_t BatchOrder::next(std::vector<int64_t>& indices) {
  const size_t variant = std::ranges::min_element(left_, {}, &Queue::place) - left_.begin();
  Queue& queue = left_[variant];
  indices.resize(next_size(queue));
  for (int64_t& index : indices) {
    index = index_at(queue.place);
    queue.place = find(variant, queue.place + 1);
  }
  queue.samples -= std::ssize(indices);
  --queue.batches;
  return variant;
}

}  // namespace snug
