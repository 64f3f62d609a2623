#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace vrampool::cli {

// " Did you mean 'status'?", or nothing if none of the `known` words is near enough.
std::string suggestion(std::string_view typed, const std::vector<std::string>& known);

}  // namespace vrampool::cli
