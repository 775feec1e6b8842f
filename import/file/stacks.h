#pragma once

#include <string>

// What a node's `nn_module_stack` and `stack_trace` tell.
namespace snug::pt2 {

/// "L__self__,,Net;L__self__fc,fc,Linear" is "fc".
std::string module_path(const std::string& modules);

/// The innermost frame that is not PyTorch's own, as "net.py:12: x = f(x)".
std::string users_line(const std::string& trace);

/// Export keeps only the forward half of an autograd.Function. The one sign of it is a call of a `forward` that is no
/// module's.
bool has_own_gradient(const std::string& trace, const std::string& modules);

}  // namespace snug::pt2
