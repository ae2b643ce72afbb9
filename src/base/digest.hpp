#pragma once

#include <longarm/bytes.hpp>
#include <memory>
#include <string>

struct XXH3_state_s;

namespace longarm {

/// The XXH3-128 hash of bytes that come a little at a time.
class Digest {
 public:
  Digest();

  void add(ConstBytes bytes);
  /// In canonical hex.
  [[nodiscard]] std::string text() const;

 private:
  struct Free {
    void operator()(XXH3_state_s* state) const;
  };
  std::unique_ptr<XXH3_state_s, Free> state_;
};

/// XXH3-64.
std::uint64_t quick_hash(ConstBytes bytes, std::uint64_t seed = 0);

}  // namespace longarm
