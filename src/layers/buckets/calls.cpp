#include "buckets/calls.hpp"

#include "base/text.hpp"

namespace longarm::buckets {

void check_bucket(std::string_view name, std::uint64_t capacity) {
  constexpr std::size_t longest = 200;
  if (capacity < room_for(0)) fail(Errc::invalid_argument, "a bucket's capacity is at least 4 KiB");
  check_name("bucket", name);
  check_path(name);
  if (name.find('/') != std::string_view::npos || name.size() > longest) {
    fail(Errc::invalid_argument, "{} can't be a bucket's name, which has no slash and up to {} bytes", quote(name),
         longest);
  }
}

void check_path(std::string_view name) {
  check_name("file", name);
  const std::string enclosed = fmt::format("/{}/", lower_case(name));
  for (const char* part : {"//", "/./", "/../", "/.longarm-"}) {
    if (enclosed.find(part) == std::string::npos) continue;
    fail(Errc::invalid_argument,
         "{} can't be a name in a bucket: no part of one is empty, is '.' or '..', or starts with '.longarm-'",
         quote(name));
  }
}

}  // namespace longarm::buckets
