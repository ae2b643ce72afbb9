#include "cli/serve/reloader.hpp"

#include <algorithm>
#include <iterator>
#include <set>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/settings.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/output/logging.hpp"
#include "cli/output/terminal.hpp"
#include "cli/serve/hosted_stores.hpp"

namespace longarm::cli {
namespace {

/// Such as a pipe, which gave all that it had at the start.
bool is_read_once(const std::string& path) {
  std::error_code missing;
  return std::filesystem::is_other(path, missing) || path.starts_with("/dev/fd/") || path == "/dev/stdin" ||
         path == "-";
}

}  // namespace

Reloader::Reloader(const Arguments& started, Server& server, files::SourcePublisher& publisher)
    : started_(started),
      server_(server),
      publisher_(publisher),
      token_(server.options().token),
      tokens_(server.options().tokens) {}

Arguments Reloader::read_again() const {
  if (started_.config.empty() || is_read_once(started_.config)) return started_;
  Arguments file = parse_command_line(started_.words).arguments;
  Arguments edited = started_;
  edited.warnings = std::move(file.warnings);
  edited.configured = std::move(file.configured);
  edited.places = std::move(file.places);
  edited.token_file = std::move(file.token_file);
  edited.tokens = std::move(file.tokens);
  edited.sources = std::move(file.sources);
  edited.writable = std::move(file.writable);
  edited.mapped = std::move(file.mapped);
  edited.log_level = file.log_level;
  return edited;
}

std::string Reloader::read_token(const Arguments& edited) const {
  const std::string path = edited.token_file.empty() ? environment("LONGARM_TOKEN_FILE") : edited.token_file;
  if (path.empty()) return "";
  return is_read_once(path) && edited.token_file == started_.token_file ? server_.options().token
                                                                        : read_token_file(path);
}

void Reloader::name_ignored_keys(const Arguments& edited) const {
  std::map<std::string, std::string> differing;
  std::ranges::set_symmetric_difference(started_.configured, edited.configured,
                                        std::inserter(differing, differing.end()));
  std::set<std::string> keys;
  for (const auto& [key, value] : differing) keys.insert(key);
  for (const char* reloadable : {"token_file", "writable", "map", "log_level"}) keys.erase(reloadable);
  if (!keys.empty()) log(LogLevel::warning, "a restart is needed for the changes to {}", name_some(keys));
}

void Reloader::reload() {
  std::vector<std::string> to_refresh;
  std::size_t changed = 0;
  try {
    const Arguments edited = read_again();
    const std::string token = read_token(edited);
    NamedTokens tokens = edited.named_tokens();
    if (token.empty() && tokens.empty() && !(token_.empty() && tokens_.empty())) {
      fail(Errc::invalid_argument, "with no token left, anyone could connect; keep one, or restart");
    }
    HostedStores::check(edited);
    files::LoadedSources next = publisher_.sources();
    to_refresh = next.configure(edited.sources_config(), server_.id());

    // The tokens go first, so that no new region is ever open to a right that has been taken away.
    server_.set_tokens(token, tokens);
    try {
      changed = publisher_.move_to(std::move(next));
    } catch (const std::exception&) {
      server_.set_tokens(token_, tokens_);
      throw;
    }
    token_ = token;
    tokens_ = std::move(tokens);
    start_logging(edited.log_level, LogStyle::dated);
    for (const std::string& warning : edited.warnings) log(LogLevel::warning, "{}", warning);
    name_ignored_keys(edited);
  } catch (const std::exception& error) {
    return log(LogLevel::error, "not reloaded: {}; the old tokens and regions still hold", error.what());
  }

  std::size_t failed = 0;
  for (const std::string& source : to_refresh) {
    try {
      changed += publisher_.refresh(source);
    } catch (const std::exception& error) {
      ++failed;
      log(LogLevel::error, "kept {} as it was: {}", quote(source), error.what());
    }
  }
  log(LogLevel::info, "reloaded: {} changed, {} failed", counted(changed, "region"), counted(failed, "source"));
}

}  // namespace longarm::cli
