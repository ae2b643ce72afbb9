#pragma once

#include <string>
#include <vector>

namespace longarm::cli {

/// Such as " (did you mean 'status'?)", or nothing if none of `known` is near what was typed.
std::string suggestion(std::string_view typed, const std::vector<std::string>& known);

}  // namespace longarm::cli
