#include "weights/json_walk.hpp"

#include <nlohmann/json.hpp>
#include <vector>

#include "base/error.hpp"
#include "base/text.hpp"

namespace longarm::weights {
namespace {

/// The parser's SAX interface.
class JsonWalker {
 public:
  using Kind = JsonValue::Kind;

  JsonWalker(std::string_view what, const std::function<void(const JsonValue&)>& visit) : what_(what), visit_(visit) {}

  bool null() { return found(Kind::null); }
  bool boolean(bool) { return found(Kind::other); }
  bool number_integer(std::int64_t) { return found(Kind::other); }
  bool number_unsigned(std::uint64_t count) { return found(Kind::count, {}, count); }
  bool number_float(double, const std::string&) { return found(Kind::other); }
  bool string(std::string& text) { return found(Kind::string, text); }
  bool binary(nlohmann::json::binary_t&) { return found(Kind::other); }
  bool start_object(std::size_t) { return enter(Kind::object); }
  bool start_array(std::size_t) { return enter(Kind::array); }
  bool end_object() { return leave(); }
  bool end_array() { return leave(); }
  bool key(std::string& text) {
    path_.back() = text;
    return true;
  }
  bool parse_error(std::size_t position, const std::string&, const std::exception&) {
    fail(Errc::corrupt, "{} is not valid JSON at byte {}", what_, position);
  }

 private:
  static constexpr std::size_t max_depth = 32;

  bool found(Kind kind, std::string_view text = {}, std::uint64_t count = 0) {
    visit_({.path = path_, .kind = kind, .text = text, .count = count});
    return true;
  }
  bool enter(Kind kind) {
    if (path_.size() == max_depth) fail(Errc::corrupt, "{} is nested more than {} deep", what_, max_depth);
    found(kind);
    path_.emplace_back();
    return true;
  }
  bool leave() {
    path_.pop_back();
    return true;
  }

  std::string_view what_;
  const std::function<void(const JsonValue&)>& visit_;
  std::vector<std::string> path_;
};

}  // namespace

void walk_json(std::string_view text, std::string_view what, const std::function<void(const JsonValue&)>& visit) {
  // The parser would take a NUL for the end.
  if (const std::size_t nul = text.find('\0'); nul != std::string_view::npos) {
    fail(Errc::corrupt, "{} is not valid JSON at byte {}", what, nul + 1);
  }
  JsonWalker walker(what, visit);
  nlohmann::json::sax_parse(text.begin(), text.end(), &walker);
}

std::string json_string(std::string_view text) { return nlohmann::json(text).dump(); }

std::string quote_briefly(std::string_view text) {
  constexpr std::size_t longest = 200;
  return text.size() <= longest ? quote(text) : quote(text.substr(0, longest)) + "...";
}

}  // namespace longarm::weights
