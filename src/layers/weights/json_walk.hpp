#pragma once
// JSON from a peer, visited value by value: no tree is built, so the memory used doesn't depend on the nesting.

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace longarm::weights {

struct JsonValue {
  enum class Kind { object, array, string, count, null, other };

  /// The keys that lead to it from the root. An element of an array has an empty key.
  std::span<const std::string> path;
  Kind kind = Kind::other;
  std::string_view text{};  ///< Of a string.
  std::uint64_t count = 0;  ///< A whole number that isn't negative.
};

/// Visits each object or array before its members. Throws `corrupt`, naming `what`, unless the text is one value.
void walk_json(std::string_view text, std::string_view what, const std::function<void(const JsonValue&)>& visit);

/// As a JSON string. `text` is UTF-8.
std::string json_string(std::string_view text);

/// As `quote`, but cut short: a peer's text may be as long as its file.
std::string quote_briefly(std::string_view text);

}  // namespace longarm::weights
