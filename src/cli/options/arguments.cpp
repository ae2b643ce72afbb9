#include "cli/options/arguments.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/settings.hpp"
#include "base/socket_address.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "buckets/calls.hpp"
#include "cli/options/values.hpp"
#include "cli/output/terminal.hpp"
#include "store/layout.hpp"

namespace longarm::cli {
namespace {

using Text = const std::string&;

void add_limit(Arguments& to, Text text) {
  const std::size_t equals = text.find('=');
  if (equals == std::string::npos) {
    fail(Errc::invalid_argument, "{} is not NAME=VALUE; write one like max_qp=1000", quote(text));
  }
  set_limit(to.limits, text.substr(0, equals), text.substr(equals + 1));
}

std::filesystem::path to_directory(const std::filesystem::path& folder, std::string_view text) {
  const std::string path = to_path(std::string(trim(text)));
  if (path.starts_with('~')) fail(Errc::invalid_argument, "the shell doesn't expand ~ in {}; use $HOME", quote(path));
  return folder / path;
}

/// For a store or a bucket. A later one replaces an earlier one of the same name.
template <class Hosted>
void add_hosted(std::vector<Hosted>& all, Text text, const char* example) {
  const std::size_t equals = text.find('=');
  if (equals == std::string::npos)
    fail(Errc::invalid_argument, "{} is not NAME=SIZE; write one like {}", quote(text), example);
  const Hosted added = Hosted::parse(text.substr(0, equals), text.substr(equals + 1));
  std::erase_if(all, [&](const Hosted& earlier) { return earlier.name == added.name; });
  all.push_back(added);
}

/// While a token is changed, its next file doesn't exist yet, or its last one no longer.
NamedToken with_secrets(const TokenSetting& setting, LogLevel level) {
  NamedToken token = setting.rights;
  std::vector<Error> missing;
  for (Text file : setting.files) {
    try {
      token.secrets.push_back(read_token_file(file));
    } catch (const Error& error) {
      if (error.errc() != Errc::not_found) throw;
      missing.push_back(error);
    }
  }
  if (token.secrets.empty()) throw Error(missing.at(0));
  for (const Error& error : missing) log(level, "{}; the token's other files still count", error.what());
  return token;
}

using Kind = Setting::Kind;

constexpr auto settings = std::to_array<Setting>({
    {"transport", Kind::value, "NAME", "auto (the default), local, rdma or tcp; a named one never falls back",
     [](Arguments& to, Text text) { to.transport = parse_transport(text); }},
    {"timeout", Kind::value, "DURATION", "How long to wait for a server, or for progress (default 30s)",
     [](Arguments& to, Text text) { to.timeout = to_duration(text); }},
    {"token-file", Kind::path, "FILE", "The shared secret, as made by `longarm token`",
     [](Arguments& to, Text text) { to.token_file = to_path(text); }},
    {"encrypt", Kind::value, "WHEN", "auto (the default: tcp between hosts, with a token), always or never",
     [](Arguments& to, Text text) { to.encrypt = parse_encrypt(text); }},
    {"registry", Kind::path, "URL", "Where services are listed: longarm://HOST, a folder, etcd://HOST or etcds://HOST",
     [](Arguments& to, Text text) { to.registry = to_path(text); }},
    {"read-depth", Kind::value, "N", "READs on the wire per connection (default: what the devices give)",
     [](Arguments& to, Text text) { to.read_depth = to_count(text); }},
    {"limit", Kind::list, "NAME=VALUE", "Use less of each device, such as max_qp=1000; may be repeated", add_limit},
    {"no-wait", Kind::flag, "", "Fail at once if nobody accepts the connection",
     [](Arguments& to, Text text) { to.no_wait = to_flag(text); }},
    {"one-link", Kind::flag, "", "Keep large transfers to the address that is named",
     [](Arguments& to, Text text) { to.one_link = to_flag(text); }},
    {"streams", Kind::value, "N",
     "On tcp, connections on each link for large transfers (default: by the cores, up to 4)",
     [](Arguments& to, Text text) { to.streams = to_count(text, 16); }},
    {"traffic-class", Kind::value, "N", "The IP traffic class, 0 to 255: the DSCP value times four",
     [](Arguments& to, Text text) { to.network.traffic_class = to_number(text, 0, 255); }},
    {"service-level", Kind::value, "N", "The InfiniBand service level, 0 to 15",
     [](Arguments& to, Text text) { to.network.service_level = to_number(text, 0, 15); }},
    {"ack-timeout", Kind::value, "N", "RoCE and InfiniBand resend after 4.096 us times 2^N; 1 to 31 (default 17)",
     [](Arguments& to, Text text) { to.network.ack_timeout = to_number(text, 1, 31); }},
    {"crc", Kind::flag, "", "On tcp, put a CRC on every frame",
     [](Arguments& to, Text text) { to.network.crc = to_flag(text); }},
    {"log-level", Kind::value, "LEVEL", "debug, info (the default), warning or error",
     [](Arguments& to, Text text) { to.log_level = to_log_level(text); }},
    {"json", Kind::flag, "", "Print the result as one line of JSON",
     [](Arguments& to, Text text) { to.json = to_flag(text); }},

    {"listen", Kind::list, "ADDRESS", "Where to listen (default 127.0.0.1:7471); may be repeated",
     [](Arguments& to, Text text) { to.server.listen.push_back(to_address(text)); }},
    {"store", Kind::list, "NAME=SIZE",
     "Host a cache of this capacity, such as kv=64G or kv=64G,immutable,copies=2,dir=PATH,disk=2T; keys=N sets the "
     "most keys; may be repeated",
     [](Arguments& to, Text text) { add_hosted(to.stores, text, "kv=64G"); }},
    {"bucket", Kind::list, "NAME=SIZE",
     "Let clients upload to this folder, such as models=200G or models=2T,dir=PATH; may be repeated",
     [](Arguments& to, Text text) { add_hosted(to.buckets, text, "models=200G"); }},
    {"ttl", Kind::value, "DURATION", "Erase the value after this time",
     [](Arguments& to, Text text) { to.ttl = to_duration(text); }},
    {"recursive", Kind::flag, "", "Delete a folder, with all that it has",
     [](Arguments& to, Text text) { to.recursive = to_flag(text); }},
    {"writable", Kind::list, "NAME", "Let clients write this region's memory (not its file); may be repeated",
     [](Arguments& to, Text text) { to.writable.emplace_back(trim(text)); }},
    {"map", Kind::list, "NAME", "Serve this region from its file's page cache, with no copy; may be repeated",
     [](Arguments& to, Text text) { to.mapped.emplace_back(trim(text)); }},
    {"threads", Kind::value, "N", "Threads that serve clients (default: one for every two cores, up to 4)",
     [](Arguments& to, Text text) { to.server.threads = to_count(text, 1024); }},
    {"max-clients", Kind::value, "N", "Clients at one time (default 4096, or 16384 with --host-registry)",
     [](Arguments& to, Text text) { to.server.max_clients = to_count(text); }},
    {"max-payload", Kind::value, "SIZE", "The largest input or output of a call (default 256MiB)",
     [](Arguments& to, Text text) { to.server.max_payload = to_size(text); }},
    {"allow-anyone", Kind::flag, "", "With no token, let in other users and other hosts",
     [](Arguments& to, Text text) { to.server.allow_anyone = to_flag(text); }},
    {"name", Kind::value, "SERVICE", "Register as @SERVICE once ready",
     [](Arguments& to, Text text) { to.server.name = trim(text); }},
    {"host-registry", Kind::flag, "", "Be a registry, which others name as longarm://HOST",
     [](Arguments& to, Text text) { to.server.host_registry = to_flag(text); }},
    {"metrics", Kind::value, "ADDRESS", "Serve /metrics and /ready over HTTP (default port 9471)",
     [](Arguments& to, Text text) { to.metrics = to_address(text); }},
    {"config", Kind::path, "FILE", "A TOML file of these options; flags override it",
     [](Arguments& to, Text text) { to.config = to_path(text); }},
    {"check", Kind::flag, "", "Test the options, tokens and files, and serve nothing",
     [](Arguments& to, Text text) { to.check = to_flag(text); }},

    {"offset", Kind::value, "SIZE", "Where to start in the region (default 0)",
     [](Arguments& to, Text text) { to.offset = to_size(text); }},
    {"length", Kind::value, "SIZE", "How much to read (default: to the end)",
     [](Arguments& to, Text text) { to.length = to_size(text); }},
    {"output", Kind::path, "FILE", "Write here instead of to standard output",
     [](Arguments& to, Text text) { to.output = to_path(text); }},
    {"wait", Kind::flag, "", "Wait, up to the timeout, for the region to be published",
     [](Arguments& to, Text text) { to.wait = to_flag(text); }},
    {"watch", Kind::flag, "", "Keep up with changes, until interrupted",
     [](Arguments& to, Text text) { to.watch = to_flag(text); }},
    {"delete", Kind::flag, "", "Delete what DIR has and the folder doesn't",
     [](Arguments& to, Text text) { to.delete_others = to_flag(text); }},
    {"args", Kind::value, "TEXT", "The call's small arguments", [](Arguments& to, Text text) { to.call_args = text; }},
    {"max-output", Kind::value, "SIZE", "Room for the output (default: the server's maximum)",
     [](Arguments& to, Text text) { to.max_output = to_size(text); }},
    {"wait-for", Kind::value, "COUNT", "Wait, up to the timeout, until this many servers match",
     [](Arguments& to, Text text) { to.wait_for = to_count(text); }},

    {"size", Kind::value, "SIZE", "Bytes per operation (default 64)",
     [](Arguments& to, Text text) { to.size = to_size(text); }},
    {"batch", Kind::value, "N", "Operations in flight on each client (default 1)",
     [](Arguments& to, Text text) { to.batch = to_count(text); }},
    {"clients", Kind::value, "N", "Connections, all on one thread (default 1)",
     [](Arguments& to, Text text) { to.clients = to_count(text); }},
    {"seconds", Kind::value, "N", "How long to measure (default 3)",
     [](Arguments& to, Text text) { to.seconds = to_duration(text); }},
    {"plain", Kind::flag, "", "Use ordinary memory instead of pinned",
     [](Arguments& to, Text text) { to.plain = to_flag(text); }},
    {"gpu", Kind::value, "N", "Use the memory of this GPU, counted from 0",
     [](Arguments& to, Text text) { to.gpu = to_number(text, 0, 1023); }},
    {"keys", Kind::value, "N", "How many keys to use, in random order (default: the batch)",
     [](Arguments& to, Text text) { to.keys = to_count(text, 1'000'000'000); }},
    {"one-way", Kind::flag, "", "Send the payload, but get none back",
     [](Arguments& to, Text text) { to.one_way = to_flag(text); }},
});

}  // namespace

const Setting& setting(std::string_view name) {
  const auto* found = std::find_if(settings.begin(), settings.end(), [&](const auto& one) { return one.name == name; });
  return settings.at(found - settings.begin());
}

files::RegionSource parse_source(std::string_view name, std::string_view text, const std::filesystem::path& folder) {
  files::RegionSource source;
  source.name = trim(name);
  if (source.name.ends_with('/')) source.name.pop_back();
  check_name("region", source.name);
  const std::string_view trimmed = trim(text);
  if (trimmed.empty()) {
    fail(Errc::invalid_argument, "region {} has no source; give a size, a file, a folder or a region to copy",
         quote(name));
  }
  if (const auto size = parse_size(trimmed)) {
    source.size = *size;
  } else if (trimmed.starts_with('@') || lower_case(trimmed).starts_with("longarm://")) {
    Location::parse(trimmed);
    source.kind = files::RegionSource::Kind::copy;
    source.location = trimmed;
  } else {
    source.kind = files::RegionSource::Kind::path;
    source.location = folder / trimmed;
  }
  return source;
}

StoreSetting StoreSetting::parse(std::string_view name, std::string_view text, const std::filesystem::path& folder) {
  const std::size_t comma = std::min(text.find(','), text.size());
  StoreSetting store{std::string(trim(name)), to_size(std::string(text.substr(0, comma)))};
  check_name("store", store.name);
  for (text.remove_prefix(comma); !text.empty();) {
    const std::string_view option = text.substr(1, text.find(',', 1) - 1);
    text.remove_prefix(1 + option.size());
    const std::size_t equals = option.find('=');
    const std::string key = lower_case(trim(option.substr(0, equals)));
    const std::string value(equals == std::string_view::npos ? "" : option.substr(equals + 1));
    if (key == "keys" && !value.empty()) {
      store.options.max_keys = to_count(value, 1U << 30U);
    } else if (key == "immutable") {
      store.options.immutable = equals == std::string_view::npos || to_flag(value);
    } else if (key == "copies" && !value.empty()) {
      store.options.copies = to_count(value, store::max_copies);
    } else if (key == "dir" && !value.empty()) {
      store.options.dir = to_directory(folder, value);
    } else if (key == "disk" && !value.empty()) {
      store.options.disk = to_size(value);
    } else {
      fail(Errc::invalid_argument,
           "{} is not keys=N, immutable, copies=N, dir=PATH or disk=SIZE; write one like 64G or 64G,immutable,copies=2",
           quote(option));
    }
  }
  store::check_options(store.capacity, store.options);
  return store;
}

// All that follows `dir=` is the path, which may have commas.
BucketSetting BucketSetting::parse(std::string_view name, std::string_view text, const std::filesystem::path& folder) {
  const std::size_t comma = std::min(text.find(','), text.size());
  BucketSetting bucket{std::string(trim(name)), to_size(std::string(text.substr(0, comma)))};
  buckets::check_bucket(bucket.name, bucket.capacity);
  if (comma == text.size()) return bucket;
  const std::string_view option = text.substr(comma + 1);
  const std::size_t equals = option.find('=');
  if (equals == std::string_view::npos || lower_case(trim(option.substr(0, equals))) != "dir") {
    fail(Errc::invalid_argument, "{} is not dir=PATH; write one like 200G or 200G,dir=/var/lib/longarm/models",
         quote(option));
  }
  bucket.options.dir = to_directory(folder, option.substr(equals + 1));
  return bucket;
}

StoreOptions Arguments::store_options() const {
  return {.server_timeout = timeout.value_or(StoreOptions().server_timeout)};
}

ServerLocation ServerLocation::parse(std::string_view text) {
  constexpr std::string_view scheme = "longarm://";
  if (lower_case(text.substr(0, scheme.size())) == scheme) text.remove_prefix(scheme.size());
  const std::size_t slash = std::min(text.find('/'), text.size());
  return {std::string(trim(text.substr(0, slash))), std::string(text.substr(std::min(slash + 1, text.size())))};
}

files::SourcesConfig Arguments::sources_config() const {
  files::SourcesConfig config = *this;
  config.copy_client = [arguments = *this] { return arguments.client_options(); };
  config.copy_options = [own = server] {
    return CopyOptions{
        .listen = own.listen.empty() ? std::vector<std::string>{"127.0.0.1"} : own.listen,
        .allow_anyone = own.allow_anyone,
        .progress = [bar = std::make_shared<std::optional<Progress>>()](std::uint64_t copied, std::uint64_t total) {
          show_progress(*bar, copied, total);
        }};
  };
  return config;
}

NamedTokens Arguments::named_tokens() const {
  NamedTokens named;
  std::map<std::string, std::string> holders;
  for (const auto& entry : tokens) {
    blame("tokens." + entry.first, [&] {
      const NamedToken& token = named[entry.first] =
          with_secrets(entry.second, check ? LogLevel::info : LogLevel::debug);
      for (const std::string& secret : token.secrets) {
        const std::string& holder = holders.try_emplace(secret, entry.first).first->second;
        if (holder == entry.first) continue;
        fail(Errc::invalid_argument, "it has a secret of token {}; make it its own with `longarm token`",
             quote(holder));
      }
    });
  }
  return named;
}

ClientOptions Arguments::client_options() const {
  return {.token = token_file.empty() ? std::string() : read_token_file(token_file),
          .transport = transport,
          .timeout = timeout.value_or(ClientOptions().timeout),
          .registry = registry,
          .read_depth = read_depth,
          .limits = limits,
          .wait_for_server = !no_wait,
          .network = network,
          .all_links = !one_link,
          .streams = streams,
          .encrypt = encrypt};
}

ServerOptions Arguments::server_options() const {
  ServerOptions options = server;
  options.token = client_options().token;
  options.tokens = named_tokens();
  options.transport = transport;
  options.registry = registry;
  options.read_depth = read_depth;
  options.limits = limits;
  options.network = network;
  options.encrypt = encrypt;
  return options;
}

}  // namespace longarm::cli
