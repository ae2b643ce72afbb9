#pragma once
// What the user asked for, from the command line and the configuration file.

#include <filesystem>
#include <functional>
#include <longarm/bucket.hpp>
#include <longarm/log.hpp>
#include <longarm/options.hpp>
#include <longarm/store.hpp>
#include <optional>
#include <string>
#include <vector>
#include "files/sources_config.hpp"

namespace longarm::cli {

/// From one NAME=SOURCE of `serve`. A relative path is taken from `folder`. Throws `invalid_argument`.
files::RegionSource parse_source(std::string_view name, std::string_view text,
                                 const std::filesystem::path& folder = {});

/// One `[tokens.NAME]` of the configuration file.
struct TokenSetting {
  std::vector<std::string> files;
  NamedToken rights;  ///< With no secrets.
};

/// One `--store` of `serve`.
struct StoreSetting {
  std::string name;
  std::uint64_t capacity = 0;
  StoreHostOptions options{};

  /// `text` is a size, and then options behind commas. A relative path is taken from `folder`. Throws
  /// `invalid_argument`.
  static StoreSetting parse(std::string_view name, std::string_view text, const std::filesystem::path& folder = {});
};

/// One `--bucket` of `serve`.
struct BucketSetting {
  std::string name;
  std::uint64_t capacity = 0;
  BucketHostOptions options{};

  /// `text` is a size, and then perhaps `,dir=PATH`. A relative path is taken from `folder`. Throws `invalid_argument`.
  static BucketSetting parse(std::string_view name, std::string_view text, const std::filesystem::path& folder = {});
};

/// `ADDRESS`, `ADDRESS/` or `ADDRESS/NAME`, with or without `longarm://` in front.
struct ServerLocation {
  std::string address;
  std::string name;

  static ServerLocation parse(std::string_view text);
};

/// Its `SourcesConfig` is for `serve`.
struct Arguments : files::SourcesConfig {
  std::vector<std::string> words;     ///< The command line.
  std::vector<std::string> warnings;  ///< About it and the configuration file, to be logged.

  std::string target;  ///< ADDRESS, ADDRESS/REGION or PREFIX.
  std::string method;
  std::string key;
  std::optional<Duration> ttl;
  std::string input;   ///< Empty or "-" for standard input.
  std::string output;  ///< Empty or "-" for standard output.

  std::optional<Transport> transport;
  std::optional<Encrypt> encrypt;
  std::optional<Duration> timeout;
  std::string token_file;
  std::string registry;
  std::optional<unsigned> read_depth;
  Limits limits;
  NetworkOptions network;
  bool no_wait = false;
  bool one_link = false;
  std::optional<unsigned> streams;
  LogLevel log_level = LogLevel::info;
  bool json = false;

  std::vector<StoreSetting> stores;
  std::vector<BucketSetting> buckets;
  std::map<std::string, TokenSetting> tokens;
  std::string config;
  std::map<std::string, std::string> configured;  ///< The values of that file's options, stores and limits, by key.
  bool check = false;
  std::string metrics;
  ServerOptions server;  ///< Only what `serve` alone takes; see `server_options`.

  std::uint64_t offset = 0;
  std::optional<std::uint64_t> length;
  bool wait = false;
  bool watch = false;
  bool delete_others = false;
  bool recursive = false;
  std::string call_args;
  std::optional<std::uint64_t> max_output;
  unsigned wait_for = 0;

  std::uint64_t size = 64;
  unsigned batch = 1;
  unsigned clients = 1;
  Duration seconds = 3s;
  bool plain = false;
  std::optional<unsigned> gpu;
  bool one_way = false;
  std::optional<unsigned> keys;

  /// These read the token files.
  [[nodiscard]] NamedTokens named_tokens() const;
  [[nodiscard]] ClientOptions client_options() const;
  [[nodiscard]] ServerOptions server_options() const;
  [[nodiscard]] StoreOptions store_options() const;
  /// With the options for copies filled in.
  [[nodiscard]] files::SourcesConfig sources_config() const;
};

/// One option. A flag and a key of the configuration file go through the same `apply`.
struct Setting {
  enum class Kind { flag, value, path, list };

  std::string_view name;
  Kind kind;
  std::string_view placeholder;
  std::string_view help;
  /// Throws `invalid_argument`. A flag's text is "true" or "false".
  void (*apply)(Arguments&, const std::string&);
};

/// The option of this name, which must exist.
const Setting& setting(std::string_view name);

}  // namespace longarm::cli
