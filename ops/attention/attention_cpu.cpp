#include <Eigen/Core>

#include <limits>

#include "snug/ops/attention/attention.h"
#include "snug/runtime/arithmetic.h"
#include "snug/runtime/cpu/convert.h"
#include "snug/runtime/cpu/parallel.h"

// Each task makes one tile of a result, and computes the scores that it needs a tile at a time, on its stack.
namespace snug {
namespace {

constexpr int64_t kSide = BiasTiling::kSide;
using Tile = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor, kSide, kSide>;
using Column = Eigen::Array<float, Eigen::Dynamic, 1, Eigen::ColMajor, kSide, 1>;

int64_t side_at(int64_t first, int64_t extent) { return std::min(kSide, extent - first); }

// One head of one operand. A tile is named by its first token and feature.
class HeadMatrix {
 public:
  HeadMatrix(const AttentionData& data, const TokenRows& rows, Head head) : data_(data), rows_(rows), head_(head) {}

  Tile zeros(int64_t token, int64_t feature) const {
    return Tile::Zero(side_at(token, rows_.tokens), side_at(feature, data_.form.head_size));
  }
  Tile load(int64_t token, int64_t feature) const {
    Tile tile(side_at(token, rows_.tokens), side_at(feature, data_.form.head_size));
    for (int64_t i = 0; i < tile.rows(); ++i) {
      cpu::convert(address(token + i, feature), data_.dtype, &tile(i, 0), DType::f32, tile.cols());
    }
    return tile;
  }
  void store(int64_t token, int64_t feature, const Tile& tile) const {
    for (int64_t i = 0; i < tile.rows(); ++i) {
      cpu::convert(&tile(i, 0), DType::f32, address(token + i, feature), data_.dtype, tile.cols());
    }
  }

  Tile dots(int64_t token, const HeadMatrix& other, int64_t other_token) const {
    Tile sums = Tile::Zero(side_at(token, rows_.tokens), side_at(other_token, other.rows_.tokens));
    for (int64_t feature = 0; feature < data_.form.head_size; feature += kSide) {
      sums.noalias() += load(token, feature) * other.load(other_token, feature).transpose();
    }
    return sums;
  }

 private:
  std::byte* address(int64_t token, int64_t feature) const {
    return rows_.data + (data_.start(rows_, head_, token) + feature) * size_of(data_.dtype);
  }

  const AttentionData& data_;
  const TokenRows& rows_;
  Head head_;
};

// A tile of tokens of a result, with all the features of any usual head, so that their weights are made only once.
class Strip {
 public:
  static constexpr int64_t kFeatures = 4 * kSide;

  Strip(const HeadMatrix& result, int64_t token, int64_t feature, int64_t head_size)
      : result_(result),
        token_(token),
        feature_(feature),
        count_(ceil_div(std::min(kFeatures, head_size - feature), kSide)) {
    for (int64_t i = 0; i < count_; ++i) tiles_[i] = result.zeros(token, feature + i * kSide);
  }

  void add(const Tile& weights, const HeadMatrix& rows, int64_t token) {
    for (int64_t i = 0; i < count_; ++i) tiles_[i].noalias() += weights * rows.load(token, feature_ + i * kSide);
  }
  void scale_rows(const Column& factors) {
    for (int64_t i = 0; i < count_; ++i) tiles_[i].array().colwise() *= factors;
  }
  void store() const {
    for (int64_t i = 0; i < count_; ++i) result_.store(token_, feature_ + i * kSide, tiles_[i]);
  }

 private:
  HeadMatrix result_;
  int64_t token_;
  int64_t feature_;
  int64_t count_;
  std::array<Tile, kFeatures / kSide> tiles_;
};

// Eigen's exp never quite reaches 0.
Tile exp_less(const Tile& scores, const Column& shifts) {
  const Tile shifted = scores.array().colwise() - shifts;
  const Tile powers = shifted.array().exp();
  return (shifted.array() < -80).select(0, powers);
}

template <typename Work>
void for_each_place(Tile& tile, const Work& work) {
  for (int64_t i = 0; i < tile.rows(); ++i) {
    for (int64_t j = 0; j < tile.cols(); ++j) work(i, j, tile(i, j));
  }
}

// One head's scores, and what follows from them. A tile is named by its first query and key.
class HeadScores {
 public:
  HeadScores(const AttentionData& data, Head head)
      : q(data, data.q, head),
        k(data, data.k, data.key_head(head)),
        v(data, data.v, data.key_head(head)),
        y(data, data.y, head),
        dy(data, data.dy, head),
        data_(data),
        head_(head) {}

  // Whether the tile is worth computing.
  bool any_seen(int64_t query, int64_t key) const {
    const int64_t end = key + side_at(key, data_.form.keys);
    for (int64_t j = key; j < end; ++j) {
      if (!data_.shows(head_, j)) continue;
      const TokenRange near = data_.form.queries_near(j, 1);
      for (int64_t i = std::max(query, near.first); i < std::min(query + kSide, near.end); ++i) {
        if (data_.sees(head_, i, j)) return true;
      }
    }
    return false;
  }

  Tile scores(int64_t query, int64_t key) const {
    Tile scores = data_.scale * q.dots(query, k, key);
    for (int64_t i = 0; data_.bias && i < scores.rows(); ++i) {
      const float* row = data_.bias_row(head_, query + i);
      for (int64_t j = 0; j < scores.cols(); ++j) scores(i, j) += row[(key + j) * data_.bias_strides.key];
    }
    // Without a mask or segments, what is seen is a band.
    const int64_t last_query = query + scores.rows() - 1;
    const int64_t last_key = key + scores.cols() - 1;
    if (!data_.mask && !data_.segments && data_.sees(head_, query, last_key) && data_.sees(head_, last_query, key))
      return scores;
    for_each_place(scores, [&](int64_t i, int64_t j, float& score) {
      if (!data_.sees(head_, query + i, key + j)) score = -INFINITY;
    });
    return scores;
  }

  void drop(Tile& tile, int64_t query, int64_t key) const {
    if (!data_.piece) return;
    if (data_.form.written.drops) {
      return for_each_place(tile, [&](int64_t i, int64_t j, float& weight) {
        weight *= data_.element_factor(head_, query + i, key + j);
      });
    }
    const WeightDropout dropout = data_.dropout(head_);
    std::array<uint32_t, kSide> of_query{};
    std::array<uint32_t, kSide> of_key{};
    for (int64_t i = 0; i < kSide; ++i) {
      of_query[i] = dropout.of_query(query + i);
      of_key[i] = dropout.of_key(key + i);
    }
    for_each_place(tile, [&](int64_t i, int64_t j, float& weight) {
      weight *= dropout.keeps(of_query[i], of_key[j]) ? data_.kept_scale : 0;
    });
  }

  // A tile's part of numbers of which each query has one.
  Eigen::Map<Column> part(float* numbers, int64_t query) const {
    return {numbers + data_.row(head_, query), side_at(query, data_.form.queries)};
  }

  Tile weights(int64_t query, int64_t key) const {
    Tile tile = scores(query, key);
    if (data_.peaks) tile.array().colwise() -= part(data_.peaks, query);
    return exp_less(tile, part(data_.log_sums, query));
  }

  // dy . y for each query.
  Column deltas(int64_t query) const {
    Column sums = Column::Zero(side_at(query, data_.form.queries));
    for (int64_t feature = 0; feature < data_.form.head_size; feature += kSide) {
      const Tile terms = dy.load(query, feature).cwiseProduct(y.load(query, feature));
      const Column more = terms.rowwise().sum();
      sums += more;
    }
    return sums;
  }

  Tile score_gradients(const Tile& weights, int64_t query, int64_t key, const Column& deltas) const {
    Tile slopes = dy.dots(query, v, key);
    drop(slopes, query, key);
    slopes = weights.array() * (slopes.array().colwise() - deltas);
    for (int64_t i = 0; i < slopes.rows(); ++i) {
      if (!data_.has_gradient(head_, query + i)) slopes.row(i).setZero();
    }
    return slopes;
  }

  HeadMatrix q, k, v, y, dy;

 private:
  const AttentionData& data_;
  Head head_;
};

// Calls `work(head, first token)` on all cores for each tile of `tokens` in each of a sample's `heads`.
template <typename Work>
void for_each_tile(const AttentionForm& form, int64_t heads, int64_t tokens, const Work& work) {
  const int64_t tiles = ceil_div(tokens, kSide);
  cpu::parallel_for(form.samples * heads * tiles, 1, [&](int64_t task, int64_t /*one*/) {
    work(Head{task / tiles / heads, task / tiles % heads}, task % tiles * kSide);
  });
}

// The softmax runs along with the keys: when a query meets a larger score, what it has summed so far shrinks.
void attend(const AttentionData& data, const HeadScores& head, int64_t query, int64_t feature) {
  Strip result(head.y, query, feature, data.form.head_size);
  Column largest = Column::Constant(side_at(query, data.form.queries), std::numeric_limits<float>::lowest());
  Column sums = Column::Zero(largest.rows());
  const TokenRange keys = data.form.keys_near(query, kSide);
  for (int64_t key = keys.first; key < keys.end; key += kSide) {
    if (!head.any_seen(query, key)) continue;
    const Tile scores = head.scores(query, key);
    const Column larger = largest.max(scores.array().rowwise().maxCoeff());
    const Column shrink = (largest - larger).exp();
    largest = larger;
    Tile weights = exp_less(scores, largest);
    sums = sums * shrink + weights.array().rowwise().sum();
    head.drop(weights, query, key);
    result.scale_rows(shrink);
    result.add(weights, head.v, key);
  }
  result.scale_rows((sums == 0).select(0, sums.inverse()));
  result.store();
  if (data.peaks) {
    head.part(data.peaks, query) = (sums == 0).select(0, largest);
    largest = 0;
  }
  head.part(data.log_sums, query) = (sums == 0).select(INFINITY, largest + sums.log());
}

void differentiate_queries(const AttentionData& data, Head index, int64_t query, int64_t feature,
                           const Column& deltas) {
  const HeadScores head(data, index);
  Strip dq({data, data.dq, index}, query, feature, data.form.head_size);
  const TokenRange keys = data.form.keys_near(query, kSide);
  for (int64_t key = keys.first; key < keys.end; key += kSide) {
    if (!head.any_seen(query, key)) continue;
    dq.add(data.scale * head.score_gradients(head.weights(query, key), query, key, deltas), head.k, key);
  }
  dq.store();
}

void differentiate_keys(const AttentionData& data, Head key_head, int64_t key, int64_t feature, float* deltas) {
  Strip dk({data, data.dk, key_head}, key, feature, data.form.head_size);
  Strip dv({data, data.dv, key_head}, key, feature, data.form.head_size);
  const TokenRange queries = data.form.queries_near(key, kSide);
  for (int64_t sharer = 0; sharer < data.form.sharing; ++sharer) {
    const HeadScores head(data, {key_head.sample, key_head.index * data.form.sharing + sharer});
    for (int64_t query = queries.first; query < queries.end; query += kSide) {
      if (!head.any_seen(query, key)) continue;
      Tile weights = head.weights(query, key);
      dk.add(data.scale * head.score_gradients(weights, query, key, head.part(deltas, query)).transpose(), head.q,
             query);
      head.drop(weights, query, key);
      dv.add(weights.transpose(), head.dy, query);
    }
  }
  dk.store();
  dv.store();
}

}  // namespace

void Attention::run_cpu(const Call& call) const {
  const AttentionData data = attention_data(form, call);
  for_each_tile(form, form.heads, form.queries, [&](Head head, int64_t query) {
    for (int64_t feature = 0; feature < form.head_size; feature += Strip::kFeatures)
      attend(data, {data, head}, query, feature);
  });
}

void AttentionGradient::run_cpu(const Call& call) const {
  const AttentionData data = attention_data(form, call);
  auto* deltas = reinterpret_cast<float*>(call.workspace.data());
  for_each_tile(form, form.heads, form.queries, [&](Head index, int64_t query) {
    const HeadScores head(data, index);
    const Column own = head.part(deltas, query) = head.deltas(query);
    for (int64_t feature = 0; feature < form.head_size; feature += Strip::kFeatures)
      differentiate_queries(data, index, query, feature, own);
  });
  for_each_tile(form, form.key_heads(), form.keys, [&](Head head, int64_t key) {
    for (int64_t feature = 0; feature < form.head_size; feature += Strip::kFeatures)
      differentiate_keys(data, head, key, feature, deltas);
  });
}

void AttentionBiasGradient::run_cpu(const Call& call) const {
  const AttentionData data = attention_data(form, call);
  const BiasTiling tiling = bias_tiling(form);
  cpu::parallel_for(tiling.tasks(), 1, [&](int64_t task, int64_t /*one*/) {
    Tile sums = Tile::Zero(kSide, kSide);
    for (int64_t index = tiling.first_term(task); index < tiling.summed.product(); index += tiling.slices) {
      const BiasTiling::Term at = tiling.term(task, index);
      const HeadScores head(data, at.head);
      if (!head.any_seen(at.query, at.key)) continue;
      const Tile more = head.score_gradients(head.weights(at.query, at.key), at.query, at.key, head.deltas(at.query));
      sums.topLeftCorner(more.rows(), more.cols()) += more;
    }
    for_each_place(sums, [&](int64_t i, int64_t j, float sum) {
      if (const int64_t target = tiling.target(task, i, j); target >= 0) call.outputs[0].as<float>()[target] = sum;
    });
  });
}

}  // namespace snug
