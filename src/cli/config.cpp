#include "cli/config.hpp"

#include <toml++/toml.h>

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "base/settings.hpp"
#include "base/text.hpp"
#include "cli/input_file.hpp"

namespace longarm::cli {
namespace {

/// A string, number or boolean, as it would be typed after a flag.
std::string as_typed(const toml::node& node) {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* whole = node.as_integer()) return std::to_string(whole->get());
  if (const auto* real = node.as_floating_point()) return fmt::format("{}", real->get());
  if (const auto* flag = node.as_boolean()) return flag->get() ? "true" : "false";
  fail(Errc::invalid_argument, "it takes one string, number or boolean");
}

std::string option_name(std::string_view key) {
  std::string name = lower_case(trim(key));
  std::replace(name.begin(), name.end(), '_', '-');
  return name;
}

class ConfigFile {
 public:
  ConfigFile(std::string path, std::vector<std::string_view> allowed)
      : path_(std::move(path)), folder_(std::filesystem::path(path_).parent_path()), allowed_(std::move(allowed)) {
    std::erase(allowed_, "limit");
    std::erase(allowed_, "store");
  }

  void apply(const std::function<bool(std::string_view)>& overridden, Arguments& arguments) const {
    std::set<std::string> seen;
    for (const auto& [key, node] : parse()) {
      const std::string name = option_name(key.str());
      if (!seen.insert(name).second) refuse(key, "it is set twice, in two spellings");
      if (name == "regions" || name == "stores" || name == "limits") {
        if (!node.is_table()) refuse(key, fmt::format("it is a table: write [{}], then NAME = VALUE lines", name));
        apply_table(name, *node.as_table(), arguments);
      } else if (std::find(allowed_.begin(), allowed_.end(), name) == allowed_.end()) {
        refuse(key, "no such key; choose from " + known_keys());
      } else {
        Arguments unused;
        try {
          apply_option(setting(name), node, overridden(name) ? unused : arguments);
        } catch (const Error& error) {
          refuse(key, error.what());
        }
      }
    }
  }

 private:
  [[nodiscard]] toml::table parse() const {
    constexpr std::size_t longest = 16_MiB;
    const InputFile::Contents contents = InputFile(path_).read_all(longest);
    if (contents.bytes.size() > longest) {
      fail(Errc::invalid_argument, "{} is longer than 16 MiB, the limit for a configuration file", quote(path_));
    }
    try {
      return toml::parse(contents.bytes.text());
    } catch (const toml::parse_error& error) {
      fail(Errc::invalid_argument, "{}, line {}: this is not TOML in UTF-8: {}", path_, error.source().begin.line,
           error.description());
    }
  }

  void apply_option(const Setting& option, const toml::node& node, Arguments& arguments) const {
    if (option.kind == Setting::Kind::list && node.is_array()) {
      for (const toml::node& element : *node.as_array()) option.apply(arguments, as_typed(element));
      return;
    }
    const std::string text(trim(as_typed(node)));
    const bool is_path = option.kind == Setting::Kind::path && !text.empty() && text.find("://") == std::string::npos;
    option.apply(arguments, is_path ? (folder_ / text).string() : text);
  }

  void apply_table(std::string_view name, const toml::table& table, Arguments& arguments) const {
    for (const auto& [key, node] : table) {
      try {
        if (name == "limits") {
          set_limit(arguments.limits, key.str(), as_typed(node));
          continue;
        }
        // TOML puts a key that was added at the end of the file into the last table, where `threads = 4` would
        // quietly be a region of four bytes.
        if (std::find(allowed_.begin(), allowed_.end(), option_name(key.str())) != allowed_.end()) {
          fail(Errc::invalid_argument, "this option is under [{}]; move it above the first table", name);
        }
        if (node.is_table()) fail(Errc::invalid_argument, "a name that has a dot must be in quotes");
        if (name == "stores") {
          arguments.stores.push_back(StoreSetting::parse(key.str(), as_typed(node)));
        } else {
          arguments.sources.push_back(Source::parse(key.str(), as_typed(node), folder_));
        }
      } catch (const Error& error) {
        refuse(key, error.what());
      }
    }
  }

  [[nodiscard]] std::string known_keys() const {
    std::string keys;
    for (const std::string_view name : allowed_) keys += fmt::format("{}, ", name);
    std::replace(keys.begin(), keys.end(), '-', '_');
    return keys + "[regions], [stores] and [limits]";
  }

  [[noreturn]] void refuse(const toml::key& key, std::string_view why) const {
    fail(Errc::invalid_argument, "{}, line {}: {}: {}", path_, key.source().begin.line, quote(key.str()), why);
  }

  std::string path_;
  std::filesystem::path folder_;
  std::vector<std::string_view> allowed_;
};

}  // namespace

void read_config(const std::string& path, const std::vector<std::string_view>& allowed,
                 const std::function<bool(std::string_view)>& overridden, Arguments& arguments) {
  if (path.empty()) fail(Errc::invalid_argument, "--config: the value is empty");
  ConfigFile(path, allowed).apply(overridden, arguments);
}

}  // namespace longarm::cli
