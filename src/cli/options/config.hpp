#pragma once

#include <functional>

#include "cli/options/arguments.hpp"

namespace longarm::cli {

/// Applies a TOML file whose keys are the options in `allowed`, and the tables of `serve`. Options that are
/// `overridden` are checked but not applied. Relative paths are taken from the file's folder.
/// Throws `invalid_argument`, giving the line.
void read_config(const std::string& path, const std::vector<std::string_view>& allowed,
                 const std::function<bool(std::string_view)>& overridden, Arguments& arguments);

}  // namespace longarm::cli
