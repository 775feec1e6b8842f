// Schedules a graph from a text file under a memory budget, with the planner's own search.
//
// The file's first line is the node count. Each further line is a node: cost, output bytes, input count, the inputs.

#include <charconv>
#include <fstream>
#include <iostream>
#include <stdexcept>
#include <string>

#include "snug/planner/search/schedule.h"

namespace {

using snug::search::Problem;
using snug::search::Task;

constexpr int64_t kMostBytes = int64_t{1} << 50;  // in all, so that no sum in the search overflows

int64_t parse_budget(const std::string& text) {
  int64_t bytes = -1;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), bytes);
  if (parsed.ec != std::errc() || parsed.ptr != text.data() + text.size() || bytes < 0) {
    throw std::invalid_argument("the budget must be a whole number of bytes, not '" + text + "'");
  }
  return bytes;
}

Problem read_graph(const std::string& path) {
  std::ifstream file(path);
  if (!file) throw std::invalid_argument("cannot open " + path);
  int count = 0;
  if (!(file >> count) || count < 0) throw std::invalid_argument(path + ": expected the node count first");
  Problem problem;
  int64_t total_bytes = 0;
  for (int node = 0; node < count; ++node) {
    const auto require = [&](bool holds, const char* complaint) {
      if (!holds) throw std::invalid_argument(path + ": node " + std::to_string(node) + " " + complaint);
    };
    Task task;
    int64_t bytes = 0;
    int inputs = 0;
    file >> task.cost >> bytes >> inputs;
    require(file && task.cost >= 0 && bytes >= 0 && inputs >= 0,
            "needs a cost, a size and an input count, each 0 or more");
    require(bytes <= kMostBytes - total_bytes, "takes the sizes past 1 PiB");
    total_bytes += bytes;
    for (int i = 0; i < inputs; ++i) {
      int input = 0;
      file >> input;
      require(file && input >= 0 && input < node, "has an input that is missing or is not an earlier node");
      task.reads.push_back(input);
    }
    task.writes = {node};
    problem.tasks.push_back(task);
    problem.tensor_bytes.push_back(bytes);
  }
  if (std::string extra; file >> extra) throw std::invalid_argument(path + ": there is text after the last node");
  return problem;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: schedule_graph FILE BUDGET");
  const int64_t budget = parse_budget(argv[2]);
  const auto order = snug::search::schedule(read_graph(argv[1]), budget);
  if (!order) {
    std::cerr << "schedule_graph: found no order that fits in " << budget << " bytes\n";
    return 3;
  }
  std::cout << "{\"order\": [";
  for (size_t i = 0; i < order->size(); ++i) std::cout << (i == 0 ? "" : ", ") << (*order)[i];
  std::cout << "]}\n";
  return 0;
} catch (const std::invalid_argument& error) {
  std::cerr << "schedule_graph: " << error.what() << '\n';
  return 2;
}
