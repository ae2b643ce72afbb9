#pragma once

#include <cstdint>
#include <iostream>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/settings.hpp"

namespace longarm::test {

/// The numbers in LONGARM_TEST_SEEDS, such as "7 8 9", or else three fixed ones.
inline std::vector<std::uint64_t> storm_seeds() {
  std::istringstream chosen(environment("LONGARM_TEST_SEEDS"));
  std::vector<std::uint64_t> seeds;
  for (std::uint64_t seed = 0; chosen >> seed;) seeds.push_back(seed);
  if (!chosen.eof()) throw std::invalid_argument("LONGARM_TEST_SEEDS must be numbers with spaces between them");
  return seeds.empty() ? std::vector<std::uint64_t>{1, 2, 3} : seeds;
}

/// Prints the seed at once, so that it is known after a crash too, and returns the same for `SCOPED_TRACE`.
inline std::string announce_seed(std::uint64_t seed) {
  std::string text = "seed " + std::to_string(seed);
  std::cout << text << std::endl;
  return text;
}

}  // namespace longarm::test
