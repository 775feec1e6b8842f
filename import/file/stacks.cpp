#include "snug/import/file/stacks.h"

#include <algorithm>
#include <string_view>
#include <vector>

#include "snug/runtime/text.h"

namespace snug::pt2 {
namespace {

struct Frame {
  std::string file;
  std::string number;
  bool in_forward = false;
  std::string code;

  bool is_pytorchs() const {
    return file.starts_with("<eval_with_key>") || file.find("/torch/nn/") != std::string::npos ||
           file.find("-packages/torch/") != std::string::npos;
  }
  // Models of `transformers` call these without holding them as layers.
  bool is_activation() const { return file.ends_with("/transformers/activations.py"); }
  bool says(std::string_view text) const { return code.find(text) != std::string::npos; }
};

std::vector<Frame> frames_of(const std::string& trace) {
  constexpr std::string_view kFile = "File \"";
  constexpr std::string_view kLine = "\", line ";
  std::vector<Frame> frames;
  for (size_t start = trace.find(kFile); start != std::string::npos; start = trace.find(kFile, start)) {
    start += kFile.size();
    const size_t end = trace.find(kLine, start);
    if (end == std::string::npos) break;
    Frame& frame = frames.emplace_back(Frame{trace.substr(start, std::min<size_t>(end - start, 1000))});
    start = end + kLine.size();
    const std::string rest = trace.substr(start, 400);
    frame.number = rest.substr(0, rest.find(','));
    frame.in_forward = rest.substr(0, rest.find('\n')).ends_with(", in forward");
    const size_t code = rest.find_first_not_of(" \n", rest.find('\n'));
    if (code != std::string::npos && rest.compare(code, kFile.size(), kFile) != 0)
      frame.code = rest.substr(code, rest.find('\n', code) - code);
  }
  return frames;
}

int64_t count_in(const std::string& text, std::string_view part) {
  int64_t count = 0;
  for (size_t place = text.find(part); place != std::string::npos; place = text.find(part, place + 1)) ++count;
  return count;
}

}  // namespace

std::string module_path(const std::string& modules) {
  const size_t first = modules.find(',', modules.rfind(';') + 1);
  const size_t second = first == std::string::npos ? first : modules.find(',', first + 1);
  if (second == std::string::npos || modules.starts_with("_empty_nn_module_stack")) return "";
  return printable(modules.substr(first + 1, second - first - 1));
}

std::string users_line(const std::string& trace) {
  std::string found;
  for (const Frame& frame : frames_of(trace)) {
    if (found.empty() || !frame.is_pytorchs())
      found = frame.file + ':' + frame.number + (frame.code.empty() ? "" : ": " + frame.code);
  }
  return printable(found);
}

bool has_own_gradient(const std::string& trace, const std::string& modules) {
  if (modules.empty()) return false;
  const std::vector<Frame> frames = frames_of(trace);
  // A frame that calls `forward` by name, or only passes its arguments on, adds one with no module too. Without the
  // code, that cannot be told.
  const auto calls = std::ranges::count_if(frames, [](const Frame& frame) {
    return frame.in_forward && !frame.is_pytorchs() && !frame.is_activation() && !frame.code.empty() &&
           !frame.says("forward(") && !frame.says("*args");
  });
  return calls >
         count_in(modules, ";") + 1 - count_in(modules, ",torch.") - count_in(modules, ",transformers.activations.");
}

}  // namespace snug::pt2
