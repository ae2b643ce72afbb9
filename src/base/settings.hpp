#pragma once
// Settings that come as text, from the environment, a file or the command line.

#include <array>
#include <longarm/options.hpp>
#include <string>

namespace longarm {

/// An environment variable, trimmed. Empty if it isn't set.
std::string environment(const char* name);

/// In any letter case. Throws `invalid_argument`.
Transport parse_transport(std::string_view text);
/// `chosen`, or else LONGARM_TRANSPORT, or else `automatic`.
Transport effective_transport(std::optional<Transport> chosen);

/// In any letter case. Throws `invalid_argument`.
Encrypt parse_encrypt(std::string_view text);
/// `chosen`, or else LONGARM_ENCRYPT, or else `automatic`.
Encrypt effective_encrypt(std::optional<Encrypt> chosen);
/// Throws `invalid_argument` if `always` can't be kept.
void check_encrypt(Encrypt encrypt, Transport transport, bool has_token);

/// The file's one line, without a byte order mark or white space around it. Errors never show the contents.
std::string read_token_file(const std::string& path);
/// `chosen`, trimmed, or else the contents of LONGARM_TOKEN_FILE, or else nothing.
std::string effective_token(std::string_view chosen);

/// These two throw `invalid_argument` for what `NamedTokens` doesn't take.
void check_token_name(std::string_view name);
void check_pattern(std::string_view pattern);

/// Throws `invalid_argument` if the value is set, and lower.
void check_at_least(std::string_view name, std::optional<std::uint64_t> value, std::uint64_t least);

struct LimitField {
  std::string_view name;
  std::optional<std::uint64_t> Limits::*field;
  std::uint64_t least;
};

std::array<LimitField, 8> limit_fields();

/// Sets one limit by its name, in any letter case, to a count or size. Throws `invalid_argument`.
void set_limit(Limits& limits, std::string_view name, std::string_view value);
/// Throws `invalid_argument` for a limit so low that nothing could work.
void check_limits(const Limits& limits);
bool any_limit_set(const Limits& limits);

/// Whether a registry's location is `HOST:PORT`, an IP address or a list of those, where a scheme has been forgotten.
bool looks_like_an_address(std::string_view location);

}  // namespace longarm
