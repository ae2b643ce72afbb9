#include "base/settings.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <longarm/status.hpp>

#include "base/error.hpp"
#include "base/host.hpp"
#include "base/socket_address.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace longarm {
namespace {

constexpr std::array<std::string_view, 4> transport_names{"auto", "local", "rdma", "tcp"};
constexpr std::array<std::string_view, 3> encrypt_names{"auto", "always", "never"};

template <class Choice>
Choice chosen_or_inherited(std::optional<Choice> chosen, const char* variable, Choice (*parse)(std::string_view)) {
  if (chosen) return *chosen;
  const std::string name = environment(variable);
  try {
    return name.empty() ? Choice::automatic : parse(name);
  } catch (const Error& error) {
    fail(error.errc(), "{}: {}", variable, error.what());
  }
}

}  // namespace

std::string_view version() { return LONGARM_VERSION; }

std::string_view to_string(Transport transport) { return transport_names.at(static_cast<std::size_t>(transport)); }

std::string_view to_string(Encrypt encrypt) { return encrypt_names.at(static_cast<std::size_t>(encrypt)); }

std::string environment(const char* name) {
  const char* value = secure_getenv(name);
  return value == nullptr ? std::string() : std::string(trim(value));
}

Transport parse_transport(std::string_view text) {
  const auto* found = std::find(transport_names.begin(), transport_names.end(), lower_case(trim(text)));
  if (found == transport_names.end()) {
    fail(Errc::invalid_argument, "{} is not a transport; choose auto, local, rdma or tcp", quote(text));
  }
  return static_cast<Transport>(found - transport_names.begin());
}

Transport effective_transport(std::optional<Transport> chosen) {
  return chosen_or_inherited(chosen, "LONGARM_TRANSPORT", parse_transport);
}

Encrypt parse_encrypt(std::string_view text) {
  const auto* found = std::find(encrypt_names.begin(), encrypt_names.end(), lower_case(trim(text)));
  if (found == encrypt_names.end())
    fail(Errc::invalid_argument, "{} doesn't say when to encrypt; choose auto, always or never", quote(text));
  return static_cast<Encrypt>(found - encrypt_names.begin());
}

Encrypt effective_encrypt(std::optional<Encrypt> chosen) {
  return chosen_or_inherited(chosen, "LONGARM_ENCRYPT", parse_encrypt);
}

void check_encrypt(Encrypt encrypt, Transport transport, bool has_token) {
  if (encrypt != Encrypt::always) return;
  if (!has_token)
    fail(Errc::invalid_argument, "encrypt is always, but the key comes from the token; make one with `longarm token`");
  if (transport == Transport::rdma)
    fail(Errc::invalid_argument, "encrypt is always, but RDMA can't be encrypted; choose another transport");
}

std::string read_token_file(const std::string& path) {
  constexpr std::size_t longest = 4096;
  std::string contents(longest + 1, '\0');
  std::ifstream file(path, std::ios::binary);
  if (file) file.read(contents.data(), static_cast<std::streamsize>(contents.size()));
  if (const int reason = errno; !file.is_open() || file.bad()) {
    throw errno_error("read token file " + quote(path), reason);
  }
  contents.resize(static_cast<std::size_t>(file.gcount()));

  std::string_view token = contents;
  if (token.starts_with("\xef\xbb\xbf")) token.remove_prefix(3);
  token = trim(token);
  if (token.empty() || contents.size() > longest || printable(token) != token) {
    fail(Errc::invalid_argument,
         "token file {} must hold one line of UTF-8 text, of at most {} bytes; make one with `longarm token`",
         quote(path), longest);
  }
  return std::string(token);
}

std::string effective_token(std::string_view chosen) {
  if (!trim(chosen).empty()) return std::string(trim(chosen));
  const std::string path = environment("LONGARM_TOKEN_FILE");
  return path.empty() ? std::string() : read_token_file(path);
}

void check_token_name(std::string_view name) {
  const auto is_plain = [](unsigned char letter) {
    return letter < 128 && (std::isalnum(letter) != 0 || letter == '-' || letter == '_');
  };
  if (name.empty() || name.size() > 64 || !std::ranges::all_of(name, is_plain)) {
    fail(Errc::invalid_argument, "a token's name is 1 to 64 letters, digits, - and _, which {} is not",
         quote(name.substr(0, 80)));
  }
}

void check_pattern(std::string_view pattern) {
  check_name("pattern", pattern);
  if (pattern.find('*') < pattern.size() - 1) {
    fail(Errc::invalid_argument, "pattern {} has a * before its end; write one like llama/*", quote(pattern));
  }
}

std::array<LimitField, 8> limit_fields() {
  return {{{"max_mr", &Limits::max_mr, 1},
           {"max_mr_size", &Limits::max_mr_size, page_size()},
           {"max_msg_sz", &Limits::max_msg_sz, 2_KiB},  // One control message.
           {"max_qp", &Limits::max_qp, 1},
           {"max_cqe", &Limits::max_cqe, 32},
           {"max_qp_rd_atom", &Limits::max_qp_rd_atom, 1},
           {"max_mw", &Limits::max_mw, 0},
           {"max_srq", &Limits::max_srq, 0}}};
}

void check_at_least(std::string_view name, std::optional<std::uint64_t> value, std::uint64_t least) {
  if (value && *value < least)
    fail(Errc::invalid_argument, "{} is {}, but it must be at least {}", name, *value, least);
}

void set_limit(Limits& limits, std::string_view name, std::string_view value) {
  std::string wanted = lower_case(trim(name));
  std::replace(wanted.begin(), wanted.end(), '-', '_');
  std::string known;
  for (const LimitField& limit : limit_fields()) {
    if (limit.name == wanted) {
      limits.*limit.field = parse_size(value);
      if (!(limits.*limit.field)) {
        fail(Errc::invalid_argument, "limit {} is {}, which is not a number or size", limit.name, quote(value));
      }
      check_limits(limits);
      return;
    }
    known += fmt::format("{}{}", known.empty() ? "" : ", ", limit.name);
  }
  fail(Errc::invalid_argument, "{} is not a limit; choose from {}", quote(name), known);
}

void check_limits(const Limits& limits) {
  for (const LimitField& limit : limit_fields()) {
    check_at_least(fmt::format("limit {}", limit.name), limits.*limit.field, limit.least);
  }
}

bool any_limit_set(const Limits& limits) {
  const auto fields = limit_fields();
  return std::any_of(fields.begin(), fields.end(),
                     [&](const auto& limit) { return (limits.*limit.field).has_value(); });
}

bool looks_like_an_address(std::string_view location) {
  const std::string_view first = location.substr(0, location.find_first_of("/,"));
  if (first.ends_with(':') || first.find_first_of(".:") == std::string_view::npos) return false;
  try {
    const HostAndPort parsed = HostAndPort::parse(first, 0);
    return parsed.port != 0 || (parsed.numeric() && std::ranges::count(first, '.') % 3 == 0);
  } catch (const Error&) {
    return false;
  }
}

}  // namespace longarm
