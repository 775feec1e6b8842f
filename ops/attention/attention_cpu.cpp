#include <Eigen/Core>

#include <limits>

#include "snug/ops/attention/attention.h"
#include "snug/runtime/arithmetic.h"
#include "snug/runtime/cpu/convert.h"
#include "snug/runtime/cpu/parallel.h"

// Each task makes one tile of a result, and computes the scores that it needs a tile at a time, on its stack.
namespace snug {
namespace {

constexpr int64_t kSide = 64;
using Tile = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor, kSide, kSide>;
using Column = Eigen::Array<float, Eigen::Dynamic, 1, Eigen::ColMajor, kSide, 1>;

int64_t side_at(int64_t first, int64_t extent) { return std::min(kSide, extent - first); }

// One head's matrices. A tile is named by its first token and feature.
class HeadTiles {
 public:
  HeadTiles(const AttentionData& data, Head head) : data_(data), head_(head) {}

  Tile zeros(const TokenRows& rows, int64_t token, int64_t feature) const {
    return Tile::Zero(side_at(token, rows.tokens), side_at(feature, data_.form.head_size));
  }
  Tile load(const TokenRows& rows, int64_t token, int64_t feature) const {
    Tile tile = zeros(rows, token, feature);
    for (int64_t i = 0; i < tile.rows(); ++i) {
      cpu::convert(address(rows, token + i, feature), data_.dtype, &tile(i, 0), DType::f32, tile.cols());
    }
    return tile;
  }
  void store(const TokenRows& rows, int64_t token, int64_t feature, const Tile& tile) const {
    for (int64_t i = 0; i < tile.rows(); ++i) {
      cpu::convert(&tile(i, 0), DType::f32, address(rows, token + i, feature), data_.dtype, tile.cols());
    }
  }

  // The keys after these are hidden from the whole tile of queries.
  int64_t keys_before(int64_t query) const {
    return data_.form.causal ? std::min(data_.form.keys, query + kSide) : data_.form.keys;
  }
  float* log_sums(int64_t query) const { return data_.log_sums + data_.row(head_, query); }

  Tile scores(int64_t query, int64_t key) const {
    Tile scores = data_.scale * dots(data_.q, query, data_.k, key);
    if (!data_.mask && !data_.form.causal) return scores;
    for_each(scores, [&](int64_t i, int64_t j, float& score) {
      if (!data_.sees(head_, query + i, key + j)) score = -INFINITY;
    });
    return scores;
  }

  void drop(Tile& tile, int64_t query, int64_t key) const {
    if (!data_.piece) return;
    const WeightDropout dropout = data_.dropout(head_);
    std::array<uint32_t, kSide> of_query{};
    std::array<uint32_t, kSide> of_key{};
    for (int64_t i = 0; i < kSide; ++i) {
      of_query[i] = dropout.of_query(query + i);
      of_key[i] = dropout.of_key(key + i);
    }
    for_each(tile, [&](int64_t i, int64_t j, float& weight) {
      weight *= dropout.keeps(of_query[i], of_key[j]) ? data_.kept_scale : 0;
    });
  }

  // Eigen's exp never quite reaches 0.
  static Tile exp_less(const Tile& scores, const Column& shifts) {
    const Tile shifted = scores.array().colwise() - shifts;
    const Tile powers = shifted.array().exp();
    return (shifted.array() < -80).select(0, powers);
  }

  Tile weights(int64_t query, int64_t key) const {
    return exp_less(scores(query, key), Column::Map(log_sums(query), side_at(query, data_.form.queries)));
  }

  // `deltas` holds dy . y for each query.
  Tile score_gradients(const Tile& weights, int64_t query, int64_t key, const float* deltas) const {
    Tile slopes = dots(data_.dy, query, data_.v, key);
    drop(slopes, query, key);
    const Column delta = Column::Map(deltas + data_.row(head_, query), weights.rows());
    return data_.scale * weights.array() * (slopes.array().colwise() - delta);
  }

 private:
  std::byte* address(const TokenRows& rows, int64_t token, int64_t feature) const {
    return rows.data + (data_.start(rows, head_, token) + feature) * size_of(data_.dtype);
  }

  Tile dots(const TokenRows& left, int64_t row, const TokenRows& right, int64_t column) const {
    Tile sums = Tile::Zero(side_at(row, left.tokens), side_at(column, right.tokens));
    for (int64_t feature = 0; feature < data_.form.head_size; feature += kSide) {
      sums.noalias() += load(left, row, feature) * load(right, column, feature).transpose();
    }
    return sums;
  }

  template <typename Work>
  static void for_each(Tile& tile, const Work& work) {
    for (int64_t i = 0; i < tile.rows(); ++i) {
      for (int64_t j = 0; j < tile.cols(); ++j) work(i, j, tile(i, j));
    }
  }

  const AttentionData& data_;
  Head head_;
};

// Calls `work(head, first token)` on all cores for each tile of `tokens`.
template <typename Work>
void for_each_tile(const AttentionData& data, int64_t tokens, const Work& work) {
  const int64_t tiles = ceil_div(tokens, kSide);
  cpu::parallel_for(data.form.samples * data.form.heads * tiles, 1,
                    [&](int64_t task, int64_t /*one*/) { work(data.head(task / tiles), task % tiles * kSide); });
}

// The softmax runs along with the keys: when a query meets a larger score, what it has summed so far shrinks.
void attend(const AttentionData& data, const HeadTiles& tiles, int64_t query, int64_t feature) {
  Tile result = tiles.zeros(data.y, query, feature);
  Column largest = Column::Constant(result.rows(), std::numeric_limits<float>::lowest());
  Column sums = Column::Zero(result.rows());
  for (int64_t key = 0; key < tiles.keys_before(query); key += kSide) {
    const Tile scores = tiles.scores(query, key);
    const Column larger = largest.max(scores.array().rowwise().maxCoeff());
    const Column shrink = (largest - larger).exp();
    largest = larger;
    Tile weights = HeadTiles::exp_less(scores, largest);
    sums = sums * shrink + weights.array().rowwise().sum();
    tiles.drop(weights, query, key);
    result.array().colwise() *= shrink;
    result.noalias() += weights * tiles.load(data.v, key, feature);
  }
  result.array().colwise() *= (sums == 0).select(0, sums.inverse());
  tiles.store(data.y, query, feature, result);
  Column::Map(tiles.log_sums(query), result.rows()) = (sums == 0).select(INFINITY, largest + sums.log());
}

}  // namespace

void Attention::run_cpu(const Call& call) const {
  const AttentionData data = attention_data(form, call);
  for_each_tile(data, form.queries, [&](Head head, int64_t query) {
    for (int64_t feature = 0; feature < form.head_size; feature += kSide) attend(data, {data, head}, query, feature);
  });
}

void AttentionGradient::run_cpu(const Call& call) const {
  const AttentionData data = attention_data(form, call);
  auto* deltas = reinterpret_cast<float*>(call.workspace.data());

  for_each_tile(data, form.queries, [&](Head head, int64_t query) {
    const HeadTiles tiles(data, head);
    auto delta = Column::Map(deltas + data.row(head, query), side_at(query, form.queries));
    delta = 0;
    for (int64_t feature = 0; feature < form.head_size; feature += kSide) {
      const Tile terms = tiles.load(data.dy, query, feature).cwiseProduct(tiles.load(data.y, query, feature));
      const Column sums = terms.rowwise().sum();
      delta += sums;
    }
    for (int64_t feature = 0; feature < form.head_size; feature += kSide) {
      Tile dq = tiles.zeros(data.dq, query, feature);
      for (int64_t key = 0; key < tiles.keys_before(query); key += kSide) {
        dq.noalias() +=
            tiles.score_gradients(tiles.weights(query, key), query, key, deltas) * tiles.load(data.k, key, feature);
      }
      tiles.store(data.dq, query, feature, dq);
    }
  });

  for_each_tile(data, form.keys, [&](Head head, int64_t key) {
    const HeadTiles tiles(data, head);
    for (int64_t feature = 0; feature < form.head_size; feature += kSide) {
      Tile dk = tiles.zeros(data.dk, key, feature);
      Tile dv = dk;
      for (int64_t query = form.causal ? key : 0; query < form.queries; query += kSide) {
        Tile weights = tiles.weights(query, key);
        dk.noalias() +=
            tiles.score_gradients(weights, query, key, deltas).transpose() * tiles.load(data.q, query, feature);
        tiles.drop(weights, query, key);
        dv.noalias() += weights.transpose() * tiles.load(data.dy, query, feature);
      }
      tiles.store(data.dk, key, feature, dk);
      tiles.store(data.dv, key, feature, dv);
    }
  });
}

}  // namespace snug
