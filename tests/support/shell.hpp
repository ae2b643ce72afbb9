#pragma once

#include <array>
#include <cstdio>
#include <stdexcept>
#include <string>

#include "base/error.hpp"

namespace longarm::test {

/// Runs a command, and returns its output. Throws if it fails.
inline std::string shell(const std::string& command) {
  FILE* pipe = popen(("set -e; PATH=$PATH:/usr/sbin:/sbin; exec 2>&1; " + command).c_str(), "re");
  if (pipe == nullptr) throw errno_error("start a shell");
  std::string output;
  std::array<char, 4096> piece{};
  while (const std::size_t count = fread(piece.data(), 1, piece.size(), pipe)) output.append(piece.data(), count);
  if (pclose(pipe) != 0) throw std::runtime_error(command + " failed: " + output);
  return output;
}

}  // namespace longarm::test
