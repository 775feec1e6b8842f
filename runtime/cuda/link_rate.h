#pragma once

#include <string_view>

namespace snug::cuda {

/// Times copies between the current card and pinned host memory. Gives the slower direction's bytes a second.
double measure_link_rate();

/// From a cache's text. A rate close to the expected one counts as that, so that a dry run gives the card's own plan.
double link_rate_to_plan_with(std::string_view remembered, double expected);

}  // namespace snug::cuda
