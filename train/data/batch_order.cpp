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
    : data_(data), batch_(batch), sizes_(std::move(sizes)), places_(std::max<size_t>(1, sizes_.size())) {
  std::vector<int64_t> counts(places_.size());
  if (counts.size() == 1) {
    counts[0] = data.size();
  } else {
    for (int64_t index = 0; index < data.size(); ++index) ++counts[variant_of(index)];
  }
  for (const int64_t count : counts) batches_per_epoch_ += ceil_div(count, batch);
}

size_t BatchOrder::variant_of(int64_t index) const {
  if (places_.size() == 1) return 0;
  const Size2 own = data_.sample_size(index);
  // Not the index itself, which a label often follows.
  if (own.height < 1 || own.width < 1) return random_bits(random_key(0, "variant"), index) % sizes_.size();
  return std::ranges::min_element(sizes_, {}, [&](Size2 size) { return waste(own, size); }) - sizes_.begin();
}

int64_t BatchOrder::find(size_t variant, int64_t from) const {
  while (from < data_.size() && variant_of(index_at(from)) != variant) ++from;
  return from;
}

// Not std::shuffle, whose order differs between standard libraries.
void BatchOrder::start_epoch(std::optional<uint64_t> shuffle_key) {
  order_.resize(shuffle_key ? data_.size() : 0);
  std::iota(order_.begin(), order_.end(), 0);
  const uint64_t key = shuffle_key.value_or(0);
  for (size_t i = order_.size(); i > 1; --i) std::swap(order_[i - 1], order_[random_bits(key, i) % i]);
  for (size_t variant = 0; variant < places_.size(); ++variant) places_[variant] = find(variant, 0);
}

size_t BatchOrder::next(std::vector<int64_t>& indices) {
  const size_t variant = std::ranges::min_element(places_) - places_.begin();
  indices.clear();
  for (int64_t& place = places_[variant]; place < data_.size() && std::ssize(indices) < batch_;
       place = find(variant, place + 1)) {
    indices.push_back(index_at(place));
  }
  return variant;
}

}  // namespace snug
