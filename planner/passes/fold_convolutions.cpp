#include <map>

#include "snug/ops/conv/convolution.h"
#include "snug/ops/elementwise/elementwise.h"
#include "snug/ops/linear/matrix_product.h"
#include "snug/ops/move/reshape.h"
#include "snug/ops/norm/centre.h"
#include "snug/ops/norm/fold.h"
#include "snug/planner/passes/rewrites.h"
#include "snug/planner/passes/rewriting.h"

namespace snug {
namespace {

// Judged on the whole batch, so that the split, and with it the budget, has no say.
bool is_faster_folded(const ConvShape& s, const Request& request) {
  const DeviceProfile& device = request.device;
  const auto rows = static_cast<double>(request.rank_batch() * s.y.output * s.x.output);
  const auto narrow = static_cast<double>(s.input_channels);
  const auto wide = static_cast<double>(s.output_channels);
  const double saved =
      rows * size_of(request.precision()) * (8 * wide - (s.strided() ? 4 : 2) * narrow) / device.bytes_per_second;
  // The Gram matrix and X B are new, and the three wide products lose some speed to their epilogues.
  const double products = 2 * rows * narrow * (3 * narrow + 2 * wide) / device.fp16_flops_per_second;
  const double small_matrices = 8 * wide * narrow * narrow / device.fp32_flops_per_second;
  return saved > products + small_matrices + 10 * device.seconds_per_launch;
}

bool is_foldable(Value convolved, const Request& request) {
  const auto* convolution = made_by<Convolution>(convolved);
  if (!convolution || convolution->pass != Convolution::Pass::forward) return false;
  const ConvShape& s = convolution->shape;
  if (s.volumetric()) return false;
  if (s.taps() > 1 || s.y.padding > 0 || s.x.padding > 0 || s.groups > 1 || s.output_channels <= s.input_channels)
    return false;
  if (request.options.fold != Fold::automatic) return request.options.fold == Fold::always;
  return request.device.gpu && is_half(request.precision()) && is_faster_folded(s, request);
}

// The foldable batch norms, by the id of their x, which nothing but they and their statistics may read.
std::map<int, Node> find_norms(const Graph& graph, const Request& request) {
  const std::vector<int> readers = count_readers(graph);
  std::map<int, Node> norms;
  for (const Node& node : graph.nodes()) {
    const auto* norm = dynamic_cast<const NormApply*>(node.op.get());
    const Value x = node.inputs[kNormX];
    if (norm && norm->form.batch_statistics && readers[Graph::id(x)] == 2 && is_foldable(x, request))
      norms[Graph::id(x)] = node;
  }
  return norms;
}

std::vector<Value> centre(const Node& convolution, const Window& pixels, const Readers& readers) {
  const Value x = convolution.inputs[0];
  Graph& graph = Graph::of(x);
  const auto* norm = made_by<NormApply>(x);
  if (!norm || norm->form.residual || pixels.strided() || !readers.only_one(x)) {
    return emit_all(Centre(pixels, std::nullopt), {x, graph.piece_info()}, convolution.scope);
  }
  Node source = *graph.producer(x);
  source.inputs.push_back(graph.piece_info());
  return emit_all(Centre(pixels, norm->form), source.inputs, source.scope);
}

// The filters in FP32, as they were before any cast.
Value unrounded(Value filters, const std::string& scope) {
  if (is_half(filters.dtype()) && cast_source(filters)) return unrounded(cast_source(filters), scope);
  if (!is_half(filters.dtype()) || !made_by<View>(filters)) return emit_cast(filters, DType::f32, scope);
  const Node view = *Graph::of(filters).producer(filters);
  return emit(View(type_of(filters)), {unrounded(view.inputs[0], scope)}, scope);
}

class Folder {
 public:
  Folder(Graph& graph, const Request& request) : graph_(graph), norms_(find_norms(graph, request)) {}

  std::vector<Value> operator()(const Node& node, const Readers& readers) {
    const auto norm = norms_.find(Graph::id(node.inputs[0]));
    if (norm == norms_.end()) return {};
    const NormForm& form = dynamic_cast<const NormApply&>(*norm->second.op).form;
    if (node.op != norm->second.op) return replace_statistics(norm->second, form, readers);

    std::vector<Value> inputs = product_inputs_.at(norm->first);
    if (form.residual) inputs.push_back(node.inputs[kNormInputs]);
    const FoldShape shape = made_by<FoldFilters>(inputs[FoldedConvolution::kFilters])->shape;
    return emit_all(FoldedConvolution(shape, form, type_of(inputs[0]).rows()), inputs, node.scope);
  }

 private:
  std::vector<Value> replace_statistics(const Node& norm, const NormForm& form, const Readers& readers) {
    const Node convolution = *graph_.producer(norm.inputs[kNormX]);
    const ConvShape s = dynamic_cast<const Convolution&>(*convolution.op).shape;
    const Value weight = unrounded(convolution.inputs[1], convolution.scope);
    const Value gamma = norm.inputs[kNormGamma];
    const Value beta = norm.inputs[kNormBeta];

    const std::vector<Value> centred = centre(convolution, s, readers);
    const Value x = centred[Centre::kCentred];
    const FoldShape shape{s.input_channels, s.output_channels, s.output_pixels() / s.samples, form.epsilon};
    const Value weighted_gram = product(weight, transposed_product(x, x, norm.scope), norm.scope);
    const std::vector<Value> folded = emit_all(
        FoldFilters(shape, x.dtype()),
        {weighted_gram, weight, gamma, beta, centred[Centre::kMean], centred[Centre::kPivot], graph_.piece_info()},
        norm.scope);
    product_inputs_[Graph::id(norm.inputs[kNormX])] = {x,
                                                       folded[FoldFilters::kFilters],
                                                       folded[FoldFilters::kBias],
                                                       weight,
                                                       gamma,
                                                       beta,
                                                       centred[Centre::kMean],
                                                       folded[FoldFilters::kVariance],
                                                       folded[FoldFilters::kWeightedCovariance]};
    return {folded[FoldFilters::kMean], folded[FoldFilters::kVariance]};
  }

  Graph& graph_;
  std::map<int, Node> norms_;
  std::map<int, std::vector<Value>> product_inputs_;
};

}  // namespace

void fold_convolutions(Graph& graph, const Request& request) { rewrite(graph, Folder(graph, request)); }

}  // namespace snug
