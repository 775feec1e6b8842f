#include <algorithm>
#include <utility>
#include <vector>

#include "snug/planner/passes/cuts.h"
#include "snug/planner/passes/rewrites.h"

namespace snug {
namespace {

// The backward pass keeps its order. A forward node waits until the backward pass needs it, and one that it never
// needs, such as a tile's loss, runs as soon as the others have made its inputs.
class Interleaver {
 public:
  Interleaver(Graph& graph, Value seed)
      : graph_(graph), nodes_(graph.nodes()), readers_(reading_nodes(graph)), marks_(nodes_.size()) {
    for (size_t i = 0; i < nodes_.size(); ++i) {
      for (const Value input : nodes_[i].inputs) {
        const int maker = graph.info(input).producer;
        marks_[i].backward |= input == seed || (maker >= 0 && marks_[maker].backward);
        if (maker >= 0) marks_[i].makers.push_back(maker);
      }
    }
    for (size_t i = nodes_.size(); i-- > 0;) {
      marks_[i].needed |= marks_[i].backward;
      for (const int maker : marks_[i].makers) marks_[maker].needed |= marks_[i].needed;
    }
    for (Marks& marks : marks_) {
      marks.waits = marks.needed;
      for (const int maker : marks.makers) marks.missing += marks_[maker].waits ? 1 : 0;
      marks.waits |= marks.missing > 0;
    }
  }

  void run() {
    graph_.take_nodes();
    for (const bool backward_alone : {true, false}) {
      for (int i = 0; i < std::ssize(nodes_); ++i) {
        if (marks_[i].backward || !backward_alone) place(i);
      }
    }
  }

 private:
  struct Marks {
    std::vector<int> makers;
    bool backward = false;
    bool needed = false;  // by the backward pass
    bool waits = false;   // it is needed, or made from something that is
    int missing = 0;      // the makers that wait and have no place yet
    bool listed = false;
  };

  // Behind those of its makers that have no place yet.
  void place(int last) {
    std::vector<int> list;
    const auto enlist = [&](int node) {
      if (!std::exchange(marks_[node].listed, true)) list.push_back(node);
    };
    enlist(last);
    for (size_t done = 0; done < list.size();) std::ranges::for_each(marks_[list[done++]].makers, enlist);
    std::ranges::sort(list);
    for (const int node : list) {
      graph_.restore(nodes_[node]);
      if (marks_[node].waits) release_readers(node);
    }
  }

  void release_readers(int node) {
    for (const Value output : nodes_[node].outputs) {
      for (const int reader : readers_[Graph::id(output)]) {
        if (--marks_[reader].missing == 0 && !marks_[reader].needed) place(reader);
      }
    }
  }

  Graph& graph_;
  std::vector<Node> nodes_;
  std::vector<std::vector<int>> readers_;
  std::vector<Marks> marks_;
};

}  // namespace

void interleave_tiles(Graph& graph, Value seed) { Interleaver(graph, seed).run(); }

}  // namespace snug
