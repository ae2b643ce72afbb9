#include "cli/options/config.hpp"

#include <fmt/ranges.h>
#include <toml++/toml.h>

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "base/settings.hpp"
#include "base/text.hpp"
#include "cli/options/suggestion.hpp"
#include "cli/options/values.hpp"
#include "files/input_file.hpp"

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

std::string as_key(std::string option) {
  std::ranges::replace(option, '-', '_');
  return option;
}

/// One string, or a list of them.
std::vector<std::string> as_strings(const toml::node& node) {
  std::vector<std::string> texts;
  const auto add = [&](const toml::node& element) {
    if (!element.is_string()) fail(Errc::invalid_argument, R"(it takes names in quotes, such as ["a", "b"])");
    texts.emplace_back(trim(element.as_string()->get()));
  };
  if (!node.is_array()) add(node);
  for (std::size_t index = 0; node.is_array() && index < node.as_array()->size(); ++index)
    add((*node.as_array())[index]);
  return texts;
}

std::vector<std::string> as_patterns(const toml::node& node) {
  std::vector<std::string> patterns = as_strings(node);
  for (const std::string& pattern : patterns) {
    if (pattern.find(',') != std::string::npos) {
      fail(Errc::invalid_argument, R"({} is one pattern; write a list like ["a", "b"])", quote(pattern));
    }
    check_pattern(pattern);
  }
  return patterns;
}

using Keys = std::vector<std::string>;

bool has(const Keys& keys, const std::string& name) { return std::ranges::find(keys, name) != keys.end(); }

const Keys table_keys{"regions", "stores", "buckets", "tokens", "limits"};
const Keys region_keys{"file", "writable", "save-every", "size", "map"};
const Keys token_keys{"files", "read", "write", "call", "register"};
/// These are refused as a region's name. A stored configuration may have a region that is named like any other option.
const Keys first_options{"transport",   "timeout",     "token-file",   "registry", "read-depth",
                         "log-level",   "json",        "listen",       "writable", "threads",
                         "max-clients", "max-payload", "allow-anyone", "name",     "metrics"};

void check_region(const files::RegionSource& source) {
  const char* mistake = nullptr;
  if (source.location.empty()) {
    mistake = R"(it has no file; write one like { file = "state.bin" }, or NAME = "1GiB" for zeroed memory)";
  } else if (source.map && source.writable) {
    mistake = "a mapped file is read-only; leave out map or writable";
  } else if (source.save_every && !source.writable) {
    mistake = "save_every is for a region that clients write; add writable = true";
  } else if (source.size > 0 && !source.save_every) {
    mistake = "size is what a saved region starts with; add save_every, or leave out size";
  }
  if (mistake != nullptr) fail(Errc::invalid_argument, "{}", mistake);
}

/// An error whose message has its line already.
struct Placed : Error {
  using Error::Error;
};

class ConfigFile {
 public:
  ConfigFile(std::string path, const std::vector<std::string_view>& allowed, Arguments& arguments)
      : path_(std::move(path)),
        folder_(std::filesystem::path(path_).parent_path()),
        options_(allowed.begin(), allowed.end()),
        arguments_(arguments) {
    std::erase(options_, "limit");
    std::erase(options_, "store");
    std::erase(options_, "bucket");
  }

  void apply(const std::function<bool(std::string_view)>& overridden) const {
    Keys known = options_;
    known.insert(known.end(), table_keys.begin(), table_keys.end());
    for_each_key(parse(), known, [&](const std::string& name, const toml::node& node) {
      if (has(table_keys, name)) return apply_table(name, node);
      Arguments unused;
      apply_option(setting(name), node, overridden(name) ? unused : arguments_);
    });
  }

 private:
  [[nodiscard]] toml::table parse() const {
    constexpr std::size_t longest = 16_MiB;
    const files::InputFile::Contents contents = files::InputFile(path_).read_all(longest);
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

  [[nodiscard]] std::string place_of(const toml::key& key) const {
    return fmt::format("{}, line {}: {}", path_, key.source().begin.line, quote(key.str()));
  }

  void for_each_entry(const toml::table& table,
                      const std::function<void(const toml::key&, const toml::node&)>& visit) const {
    for (const auto& [key, node] : table) {
      try {
        visit(key, node);
      } catch (const Placed&) {
        throw;
      } catch (const Error& error) {
        throw Placed(Errc::invalid_argument, place_of(key) + ": " + error.what());
      }
    }
  }

  /// For a table whose keys are ours, and so may be spelt in any way.
  void for_each_key(const toml::table& table, const Keys& known,
                    const std::function<void(const std::string&, const toml::node&)>& visit) const {
    std::set<std::string> seen;
    for_each_entry(table, [&](const toml::key& key, const toml::node& node) {
      const std::string name = option_name(key.str());
      if (!seen.insert(name).second) fail(Errc::invalid_argument, "it is set twice, in two spellings");
      if (has(known, name)) return visit(name, node);
      if (name == "old-clients-port") fail(Errc::invalid_argument, "this key is no longer used; delete this line");
      if (has(options_, name)) fail(Errc::invalid_argument, "this option is in a table; move it above the first one");
      const std::string choice = fmt::format("{}; choose from {}", suggestion(name, known), fmt::join(known, ", "));
      fail(Errc::invalid_argument, "no such key{}", as_key(choice));
    });
  }

  void apply_option(const Setting& option, const toml::node& node, Arguments& arguments) const {
    const auto apply_one = [&](const std::string& text) {
      option.apply(arguments, text);
      arguments.configured[as_key(std::string(option.name))] += text + '\n';
    };
    if (option.kind == Setting::Kind::list && node.is_array()) {
      for (const toml::node& element : *node.as_array()) apply_one(as_typed(element));
      return;
    }
    const std::string text(trim(as_typed(node)));
    const bool is_path = option.kind == Setting::Kind::path && !text.empty() && text.find("://") == std::string::npos;
    const bool lacks_scheme =
        option.name == "registry" && looks_like_an_address(text) && !std::filesystem::exists(folder_ / text);
    apply_one(is_path && !lacks_scheme ? (folder_ / text).string() : text);
  }

  void apply_table(const std::string& table, const toml::node& entries) const {
    if (!entries.is_table()) {
      fail(Errc::invalid_argument, "it is a table: write {}",
           table == "tokens" ? "[tokens.NAME], then files = [...]" : "[" + table + "], then NAME = VALUE lines");
    }
    for_each_entry(*entries.as_table(), [&](const toml::key& key, const toml::node& node) {
      if (table == "tokens") return add_token(key, node);
      if (table != "limits") check_entry_name(table, key, node);
      if (table == "regions") return add_region(key, node);
      if (table == "stores") arguments_.stores.push_back(StoreSetting::parse(key.str(), as_typed(node), folder_));
      if (table == "buckets") arguments_.buckets.push_back(BucketSetting::parse(key.str(), as_typed(node), folder_));
      if (table == "limits") set_limit(arguments_.limits, key.str(), as_typed(node));
      arguments_.configured[table + "." + std::string(key.str())] = as_typed(node);
    });
  }

  // TOML puts a key that was added at the end of the file into the last table, where `threads = 4` would quietly be a
  // region of four bytes.
  void check_entry_name(const std::string& table, const toml::key& key, const toml::node& node) const {
    if (const toml::table* inner = node.as_table()) {
      for (const auto& [inner_key, value] : *inner) {
        if (table == "regions" && !suggestion(option_name(inner_key.str()), region_keys).empty()) return;
      }
      if (table == "regions" && inner->is_inline()) return;
      if (table == "buckets" && (inner->is_inline() || inner->contains("dir"))) {
        fail(Errc::invalid_argument, R"(a bucket is one string; write one like models = "200G,dir=/var/lib/models")");
      }
      fail(Errc::invalid_argument, "a name that has a dot must be in quotes");
    }
    const std::string name = option_name(key.str());
    if (!has(options_, name)) return;
    const std::string advice = fmt::format("this option is under [{}]; move it above the first table", table);
    if (has(first_options, name) || node.is_array() || node.is_boolean()) fail(Errc::invalid_argument, "{}", advice);
    arguments_.warnings.push_back(fmt::format("{}: taken as a name; otherwise {}", place_of(key), advice));
  }

  void add_region(const toml::key& key, const toml::node& node) const {
    files::RegionSource source = parse_source(key.str(), node.is_table() ? "0" : as_typed(node), folder_);
    if (node.is_table()) {
      source.kind = files::RegionSource::Kind::path;
      for_each_key(*node.as_table(), region_keys, [&](const std::string& name, const toml::node& value) {
        const std::string text(trim(as_typed(value)));
        if (name == "file" && (text.starts_with('@') || text.find("://") != std::string::npos)) {
          fail(Errc::invalid_argument, "a copy is no table: write NAME = \"{}\"", printable(text));
        }
        if (name == "file") source.location = folder_ / to_path(text);
        if (name == "writable") source.writable = to_flag(text);
        if (name == "save-every") source.save_every = to_duration(text);
        if (name == "size") source.size = to_size(text);
        if (name == "map") source.map = to_flag(text);
      });
      check_region(source);
    }
    arguments_.places["regions." + source.name] = place_of(key);
    arguments_.sources.push_back(std::move(source));
  }

  void add_token(const toml::key& key, const toml::node& node) const {
    if (!node.is_table()) fail(Errc::invalid_argument, "a token is a table: write [tokens.NAME], then files = [...]");
    const std::string token_name(trim(key.str()));
    check_token_name(token_name);
    TokenSetting token;
    for_each_key(*node.as_table(), token_keys, [&](const std::string& name, const toml::node& value) {
      for (const std::string& file : name == "files" ? as_strings(value) : Keys()) {
        token.files.push_back(folder_ / to_path(file));
      }
      if (name == "read") token.rights.read = as_patterns(value);
      if (name == "write") token.rights.write = as_patterns(value);
      if (name == "call") token.rights.call = as_patterns(value);
      if (name == "register") token.rights.register_as = as_patterns(value);
    });
    if (token.files.empty()) fail(Errc::invalid_argument, R"(it has no secret; add files = ["{}.token"])", token_name);
    if (!arguments_.tokens.emplace(token_name, token).second) fail(Errc::invalid_argument, "it is set twice");
    arguments_.places["tokens." + token_name] = place_of(key);
  }

  std::string path_;
  std::filesystem::path folder_;
  Keys options_;
  Arguments& arguments_;
};

}  // namespace

void read_config(const std::string& path, const std::vector<std::string_view>& allowed,
                 const std::function<bool(std::string_view)>& overridden, Arguments& arguments) {
  if (path.empty()) fail(Errc::invalid_argument, "--config: the value is empty");
  ConfigFile(path, allowed, arguments).apply(overridden);
}

}  // namespace longarm::cli
