#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <CLI/Version.hpp>
#include <longarm/status.hpp>
#include <map>

#include "base/error.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/options/config.hpp"
#include "cli/options/suggestion.hpp"
#include "cli/output/terminal.hpp"

namespace longarm::cli {
namespace {

using Names = std::vector<std::string_view>;

struct Operand {
  const char* name;
  const char* help;
  std::string Arguments::*field;
  bool required = true;
  bool server_only = false;  ///< An address, which may be written as a location with no region.
};

struct Command {
  std::string name;
  const char* summary;
  void (*run)(const Arguments&);
  std::vector<Operand> operands;
  Names options;
  const char* examples;
};

const Operand address_operand{"ADDRESS", "host, host:port, [ipv6]:port or @service", &Arguments::target, true, true};
const Operand region_operand{"ADDRESS/REGION", "Such as node1/weights or @origin/weights", &Arguments::target};
const Operand store_operand{"ADDRESS/STORE", "Such as node1/kv or @cache/kv", &Arguments::target};
const Operand key_operand{"KEY", "1 to 250 bytes", &Arguments::key};
const Operand file_operand{"FILE", "What to send (default: standard input)", &Arguments::input, false};

const Names shared_options{"transport",   "timeout",  "no-wait",    "one-link", "streams",       "token-file",
                           "encrypt",     "registry", "read-depth", "limit",    "traffic-class", "service-level",
                           "ack-timeout", "crc",      "log-level",  "json"};
const Names serve_options{"listen",      "store",       "bucket",       "writable", "map",           "threads",
                          "max-clients", "max-payload", "allow-anyone", "name",     "host-registry", "metrics"};

Names joined(Names first, const Names& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::vector<Command> all_commands() {
  const Names load{"batch", "clients", "seconds"};
  // clang-format off
  return {
      {"serve", "Serve regions until SIGINT or SIGTERM; SIGHUP reloads the configuration and the sources", run_serve,
       {}, joined(serve_options, {"config", "check"}),
       "  longarm serve weights=model.bin scratch=2G\n"
       "  longarm serve --store kv=256M --name cache\n"
       "  longarm serve --bucket models=200G,dir=models\n"
       "  longarm serve weights=checkpoint/ --listen 0.0.0.0 --token-file token --name origin\n"
       "  longarm serve weights=@origin/weights --listen 0.0.0.0 --token-file token --name origin"},
      {"ls", "List a server's regions", run_ls,
       {{"ADDRESS", "A server; add /NAME for one region or folder on it", &Arguments::target}}, {},
       "  longarm ls node1\n"
       "  longarm ls @origin/weights/"},
      {"read", "Copy a region, or a folder of them, to a file or standard output", run_read,
       {region_operand}, {"offset", "length", "output", "wait"},
       "  longarm read node1/weights -o model.bin\n"
       "  longarm read node1/scratch --offset 1M --length 4K\n"
       "  longarm read @origin/weights/ -o checkpoint"},
      {"sync", "Make a folder on disk equal to a served one, fetching only what differs", run_sync,
       {{"ADDRESS/NAME/", "Such as node1/llama/ or @origin/llama/", &Arguments::target},
        {"DIR", "It is made if need be", &Arguments::output}}, {"delete", "watch", "wait"},
       "  longarm sync @origin/weights/ mirror --delete"},
      {"push", "Make a name in a bucket equal to a file or a folder, sending only what differs", run_push,
       {{"PATH", "A file or a folder", &Arguments::input},
        {"ADDRESS/BUCKET/NAME", "Such as node1/models/smol; with no NAME, it keeps its own", &Arguments::target}}, {},
       "  longarm push checkpoint node1/models/llama\n"
       "  longarm push model.bin node1/models"},
      {"rm", "Delete a file or a folder from a bucket, or erase a store's key", run_rm,
       {{"ADDRESS/NAME", "Such as node1/models/old, or a store such as @cache/kv", &Arguments::target},
        {"KEY", "For a store", &Arguments::key, false}}, {"recursive"},
       "  longarm push checkpoint node1/models/old && longarm rm -r node1/models/old\n"
       "  echo blue | longarm put node1/kv colour && longarm rm node1/kv colour"},
      {"tensors", "List the tensors of a checkpoint, or of a trainer's newest version", run_tensors,
       {{"ADDRESS/NAME", "Such as node1/llama or @trainer/policy", &Arguments::target}}, {"wait"},
       "  longarm tensors node1/llama\n"
       "  longarm tensors @origin/llama --json"},
      {"write", "Copy a file or standard input into a region, or a folder's files into theirs", run_write,
       {region_operand, {"FILE", "A file or a folder (default: standard input)", &Arguments::input, false}}, {"offset", "wait"},
       "  longarm write node1/scratch --offset 1M model.bin"},
      {"call", "Call a method with a payload, and print its output", run_call,
       {address_operand, {"METHOD", "Such as echo, which is built in", &Arguments::method}, file_operand},
       {"args", "max-output", "output"},
       "  echo hello | longarm call node1 echo"},
      {"put", "Store a file or standard input under a key", run_put,
       {store_operand, key_operand, file_operand}, {"ttl"},
       "  longarm put node1/kv model model.bin"},
      {"get", "Copy a key's value to a file or standard output", run_get,
       {store_operand, key_operand}, {"output"},
       "  echo blue | longarm put node1/kv colour && longarm get node1/kv colour"},
      {"bench read", "Measure one-sided reads", run_bench_read,
       {region_operand}, joined(load, {"size", "plain", "gpu", "wait"}),
       "  longarm bench read node1/scratch --size 1M --batch 4"},
      {"bench write", "Measure one-sided writes; this overwrites part of the region", run_bench_write,
       {region_operand}, joined(load, {"size", "plain", "gpu", "wait"}),
       "  longarm bench write node1/scratch --size 4K --batch 16"},
      {"bench atomic", "Measure fetch_add; this changes part of the region", run_bench_atomic,
       {region_operand}, joined(load, {"size", "wait"}),
       "  longarm bench atomic node1/scratch --clients 8"},
      {"bench call", "Measure calls to echo", run_bench_call,
       {address_operand}, joined(load, {"size", "plain", "gpu", "one-way"}),
       "  longarm bench call node1 --size 1M --one-way"},
      {"bench get", "Measure a store's gets; this puts keys of its own first", run_bench_get,
       {store_operand}, joined(load, {"size", "keys", "plain", "gpu"}),
       "  longarm bench get node1/kv --size 64 --batch 64 --keys 1000"},
      {"bench put", "Measure a store's puts; this may evict other keys", run_bench_put,
       {store_operand}, joined(load, {"size", "keys", "plain", "gpu"}),
       "  longarm bench put node1/kv --size 64K"},
      {"status", "Show a server's regions, stores, buckets, clients and use of its devices", run_status,
       {address_operand}, {"watch"},
       "  longarm status node1 --json"},
      {"services", "List the servers in the registry", run_services,
       {{"PREFIX", "Only names that start like this", &Arguments::target, false}}, {"wait-for"},
       "  longarm services origin --wait-for 1 --timeout 2min"},
      {"doctor", "Check this host and its devices, and the way to a server", run_doctor,
       {{"ADDRESS", "A server to try each transport on", &Arguments::target, false, true}}, {},
       "  longarm doctor\n"
       "  longarm doctor node1"},
      {"token", "Make a shared secret; with -o, in a new file that only you can read", run_token, {}, {"output"},
       "  longarm token -o secret"},
  };
  // clang-format on
}

/// Collects what was typed, so that it can be applied after the configuration file.
class Parser {
 public:
  Parser() {
    const auto formatter = program_.get_formatter();
    formatter->column_width(30);
    formatter->label("Positionals", "Arguments");
    formatter->label("SUBCOMMAND", "COMMAND");
#if CLI11_VERSION_MAJOR * 100 + CLI11_VERSION_MINOR >= 206
    formatter->enable_footer_formatting(false);  // It would break the examples' lines.
#endif
    program_.set_help_flag("-h,--help", "Print this help");
    program_.set_version_flag("--version", "longarm " + std::string(version()), "Print the version");
    program_.require_subcommand(0, 1)->group("Commands");
    program_.footer(
        "Examples:\n  longarm serve weights=model.bin\n  longarm read localhost/weights -o copy.bin\n\n"
        "`longarm COMMAND --help` tells more.");
    for (const std::string_view name : shared_options) add_option(program_, name, "");
    for (const Command& command : commands_) add_command(command);
  }

  Invocation parse(const std::vector<std::string>& words) {
    arguments_.words = words;
    try {
      program_.parse(std::vector(words.rbegin(), words.rend()));
    } catch (const CLI::CallForHelp&) {
      return shown(program_.help());
    } catch (const CLI::CallForVersion& line) {
      return shown(std::string(line.what()) + "\n");
    } catch (const CLI::ExtrasError&) {
      refuse_unknown(program_.remaining(true).at(0));
    } catch (const CLI::ParseError& error) {
      if (program_.remaining_size(true) > 0) refuse_unknown(program_.remaining(true).at(0));
      refuse(error.what());
    }
    if (chosen() == nullptr)
      refuse(bench_->parsed() ? "choose read, write, atomic, call, get or put" : "a command is needed");
    for (const Operand& operand : chosen()->operands) {
      if (operand.server_only && !(arguments_.*operand.field).empty()) reduce_to_address(arguments_.*operand.field);
    }
    apply_options();
    return {chosen()->run, std::move(arguments_)};
  }

 private:
  static Invocation shown(std::string text) {
    // CLI11 doubles the blank line between groups of options.
    for (std::size_t at = 0; (at = text.find("\n\n\n", at)) != std::string::npos;) text.erase(at, 1);
    print(text);
    return {};
  }

  [[nodiscard]] const Command* chosen() const {
    for (const auto& [parser, command] : parsers_) {
      if (parser->parsed()) return command;
    }
    return nullptr;
  }

  [[noreturn]] void refuse(std::string_view why) const {
    const std::string command = chosen() ? chosen()->name + " " : bench_->parsed() ? "bench " : "";
    fail(Errc::invalid_argument, "{}; see `longarm {}--help`", why, command);
  }

  [[noreturn]] void refuse_unknown(const std::string& word) const {
    std::vector<std::string> known;
    if (word.starts_with('-')) {
      const Names own = joined(chosen() ? chosen()->options : Names(), {"help"});
      for (const std::string_view name : joined(own, shared_options)) known.push_back(fmt::format("--{}", name));
      refuse("unknown option " + quote(word) + suggestion(word.substr(0, word.find('=')), known));
    }
    if (chosen()) refuse("unexpected argument " + quote(word));
    const CLI::App& outer = bench_->parsed() ? *bench_ : program_;
    for (const CLI::App* command : outer.get_subcommands({})) known.push_back(command->get_name());
    refuse("unknown command " + quote(word) + suggestion(word, known));
  }

  void add_command(const Command& command) {
    const bool measures = command.name.starts_with("bench ");
    if (measures && bench_ == nullptr) {
      bench_ = program_.add_subcommand("bench", "Measure reads, writes, atomics, calls or a store");
      bench_->footer("Examples:\n  longarm bench read node1/scratch --size 64 --batch 64");
      for (const std::string_view name : shared_options) add_option(*bench_, name, "");
    }
    CLI::App& parser = *(measures ? bench_->add_subcommand(command.name.substr(6), command.summary)
                                  : program_.add_subcommand(command.name, command.summary));
    parser.footer(std::string("Examples:\n") + command.examples);
    parsers_.emplace_back(&parser, &command);

    for (const Operand& operand : command.operands) {
      const CLI::callback_t store = [this, &operand](const CLI::results_t& texts) {
        arguments_.*operand.field = texts.at(0);
        return true;
      };
      parser.add_option(operand.name, store, operand.help)->required(operand.required);
    }
    if (command.run == run_serve) {
      parser
          .add_option("SOURCES", collect("sources"),
                      "Each is NAME=SOURCE: a size, file, folder, @service/region or longarm://host/region")
          ->expected(0, -1)
          ->allow_extra_args();
    }
    for (const std::string_view name : command.options) add_option(parser, name, "Options");
    for (const std::string_view name : shared_options) add_option(parser, name, "Shared options");
  }

  CLI::callback_t collect(std::string_view name) {
    return [this, name](const CLI::results_t& texts) {
      given_[name].insert(given_[name].end(), texts.begin(), texts.end());
      return true;
    };
  }

  void add_option(CLI::App& parser, std::string_view name, const std::string& group) {
    const Setting& option = setting(name);
    const std::string flag = fmt::format("{}--{}", name == "output" ? "-o," : name == "recursive" ? "-r," : "", name);
    CLI::Option* added = parser.add_option(flag, collect(name), std::string(option.help))->group(group);
    added->expected(option.kind == Setting::Kind::flag ? 0 : 1)->type_name(std::string(option.placeholder));
    added->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  }

  void reduce_to_address(std::string& text) const {
    const ServerLocation location = ServerLocation::parse(text);
    if (!location.name.empty() || location.address.empty()) {
      refuse(quote(text) + " is not a server's address; give one with no region, such as node1 or @origin");
    }
    text = location.address;
  }

  /// The last value wins, as wrapper scripts expect, but not silently. A file that would be dropped is an error.
  void check_repeats(std::string_view name, const std::vector<std::string>& texts) {
    const bool keyed = name == "limit" || name == "store" || name == "bucket";
    if (setting(name).kind == Setting::Kind::list && !keyed) return;
    std::map<std::string, std::string> latest;
    for (const std::string& text : texts) {
      const auto [known, first] =
          latest.try_emplace(keyed ? lower_case(trim(text.substr(0, text.find('=')))) : "", text);
      if (first || known->second == text) continue;
      if (name == "token-file" || name == "config") {
        refuse(fmt::format("--{} is given twice, as {} and {}, but only one can be used", name, quote(known->second),
                           quote(text)));
      }
      arguments_.warnings.push_back(
          fmt::format("--{} is given twice: {} replaces {}", name, quote(text), quote(known->second)));
      known->second = text;
    }
  }

  void apply_options() {
    const std::vector<std::string> sources = std::move(given_["sources"]);
    given_.erase("sources");
    for (const auto& [name, texts] : given_) check_repeats(name, texts);
    if (given_.contains("config")) {
      const auto overridden = [this](std::string_view name) { return given_.contains(name); };
      read_config(given_["config"].back(), joined(serve_options, shared_options), overridden, arguments_);
    }
    for (const auto& [name, texts] : given_) {
      try {
        for (const std::string& text : texts) setting(name).apply(arguments_, text);
      } catch (const Error& error) {
        fail(Errc::invalid_argument, "--{}: {}", name, error.what());
      }
    }
    add_sources(sources);
  }

  void add_sources(const std::vector<std::string>& texts) {
    std::vector<files::RegionSource> typed;
    for (const std::string& text : texts) {
      const std::size_t equals = text.find('=');
      if (equals == std::string::npos) refuse(quote(text) + " is not NAME=SOURCE, such as weights=model.bin");
      typed.push_back(parse_source(text.substr(0, equals), text.substr(equals + 1)));
      arguments_.places.erase("regions." + typed.back().name);
      std::erase_if(arguments_.sources,
                    [&](const files::RegionSource& source) { return source.name == typed.back().name; });
    }
    arguments_.sources.insert(arguments_.sources.end(), typed.begin(), typed.end());
  }

  const std::vector<Command> commands_ = all_commands();
  CLI::App program_{"Named memory regions and calls over RDMA, TCP or shared memory", "longarm"};
  CLI::App* bench_ = nullptr;
  std::vector<std::pair<const CLI::App*, const Command*>> parsers_;
  std::map<std::string_view, std::vector<std::string>> given_;
  Arguments arguments_;
};

}  // namespace

Invocation parse_command_line(const std::vector<std::string>& words) { return Parser().parse(words); }

}  // namespace longarm::cli
