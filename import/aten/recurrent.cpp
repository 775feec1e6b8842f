#include <algorithm>

#include "snug/import/aten/table.h"
#include "snug/runtime/fail.h"

// Recurrent layers are unrolled. The inputs' share of all steps is one product.
namespace snug::pt2 {
namespace {

struct CellWeights {
  Tensor input;
  Tensor hidden;
  std::optional<Tensor> input_bias;
  std::optional<Tensor> hidden_bias;
  std::optional<Tensor> projection;
};

// From the hidden state, and an LSTM's cell state, to the next.
std::vector<Tensor> cell_step(const Call& call, const CellWeights& weights, const Tensor& from_input,
                              const std::vector<Tensor>& state) {
  const Tensor from_hidden = linear(state[0], weights.hidden, weights.hidden_bias);
  const std::string& op = call.statement.op;
  const int64_t gates = op.starts_with("lstm") ? 4 : op.starts_with("gru") ? 3 : 1;
  const int64_t size = from_hidden.extent(-1) / gates;
  const auto gate = [&](const Tensor& all, int64_t index) { return slice(all, all.rank() - 1, index * size, size); };
  if (gates == 1) {
    const bool rectifies = op.starts_with("rnn_relu");
    return {unary("rnn", from_input + from_hidden,
                  [=](X x) { return rectifies ? where(x[0] <= 0, 0, x[0]) : tanh(x[0]); })};
  }
  if (gates == 3) {
    const Tensor fresh =
        map("gru", Kind::real, {gate(from_input, 0) + gate(from_hidden, 0), gate(from_input, 2), gate(from_hidden, 2)},
            [](X x) { return tanh(x[1] + sigmoid(x[0]) * x[2]); });
    return {map("gru", Kind::real, {gate(from_input, 1) + gate(from_hidden, 1), fresh, state[0]},
                [](X x) { return x[1] + sigmoid(x[0]) * (x[2] - x[1]); })};
  }
  if (state.size() != 2) reject("it needs two states");
  const Tensor all = from_input + from_hidden;
  const Tensor cell = map("lstm", Kind::real, {gate(all, 0), gate(all, 1), gate(all, 2), state[1]},
                          [](X x) { return sigmoid(x[1]) * x[3] + sigmoid(x[0]) * tanh(x[2]); });
  const Tensor hidden = map("lstm", Kind::real, {gate(all, 3), cell}, [](X x) { return sigmoid(x[0]) * tanh(x[1]); });
  return {weights.projection ? linear(hidden, *weights.projection) : hidden, cell};
}

std::vector<CellWeights> weights_by_cell(const Call& call, int64_t cells) {
  const std::vector<Tensor> all = call.list("params");
  const bool biased = call.flag("has_biases");
  const int64_t least = biased ? 4 : 2;
  const int64_t each = cells < 1 ? 0 : std::ssize(all) / cells;
  if (each < least) reject("it has too few weights");
  std::vector<CellWeights> weights;
  for (auto own = all.begin(); std::ssize(weights) < cells; own += each) {
    const auto when = [&](bool given, int64_t index) { return given ? std::optional(own[index]) : std::nullopt; };
    weights.push_back({own[0], own[1], when(biased, 2), when(biased, 3), when(each > least, least)});
  }
  return weights;
}

std::vector<Tensor> recurrent_layers(const Call& call) {
  const std::vector<Tensor> first_states = call.list("hx");
  if (call.has("batch_sizes") || first_states.empty()) reject("packed sequences are not supported; pad them");
  const int time = call.flag("batch_first") ? 1 : 0;
  const int directions = call.flag("bidirectional") ? 2 : 1;
  const std::vector<CellWeights> weights = weights_by_cell(call, call.integer("num_layers") * directions);
  Tensor x = call[0];
  const int64_t steps = x.extent(time);
  std::vector<std::vector<Tensor>> last_states(first_states.size());
  for (int64_t first = 0; first < std::ssize(weights); first += directions) {
    if (first > 0 && call.flag("train")) x = dropout(call, x, call.real("dropout", 0));
    std::vector<Tensor> sequences;
    for (int64_t cell = first; cell < first + directions; ++cell) {
      const Tensor from_inputs = linear(x, weights[cell].input, weights[cell].input_bias);
      std::vector<Tensor> state = first_states;
      for (Tensor& part : state) part = select(part, 0, cell);
      std::vector<Tensor> outputs;
      for (int64_t step = 0; step < steps; ++step) {
        state =
            cell_step(call, weights[cell], select(from_inputs, time, cell == first ? step : steps - 1 - step), state);
        outputs.push_back(state[0]);
      }
      if (cell > first) std::ranges::reverse(outputs);
      sequences.push_back(stack(outputs, time));
      for (size_t i = 0; i < state.size(); ++i) last_states[i].push_back(state[i]);
    }
    x = concat(sequences, 2);
  }
  std::vector results{x};
  for (const std::vector<Tensor>& states : last_states) results.push_back(stack(states, 0));
  return results;
}

}  // namespace

void add_recurrent(Table& table) {
  table.add("lstm gru rnn_tanh rnn_relu", recurrent_layers);
  table.add("lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell", [](const Call& call) {
    if (call.list("hx").empty()) reject("it has no state");
    const CellWeights weights{call.tensor("w_ih"), call.tensor("w_hh"), call.maybe("b_ih"), call.maybe("b_hh")};
    return cell_step(call, weights, linear(call[0], weights.input, weights.input_bias), call.list("hx"));
  });
}

}  // namespace snug::pt2
