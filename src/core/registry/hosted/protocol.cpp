#include "registry/hosted/protocol.hpp"

#include <algorithm>

#include "base/socket_address.hpp"
#include "base/text.hpp"

namespace longarm::registry::hosted {
namespace {

constexpr std::size_t most_hosts = 9;

using wire::append;
using wire::append_text;

}  // namespace

std::vector<std::string> hosts_in(std::string_view location) {
  constexpr std::string_view scheme = "longarm://";
  if (!lower_case(location).starts_with(scheme)) return {};
  std::string_view rest = location.substr(scheme.size());
  if (rest.ends_with('/')) rest.remove_suffix(1);
  std::vector<std::string> hosts;
  for (bool more = true; more;) {
    const std::size_t comma = rest.find(',');
    const std::string_view text = trim(rest.substr(0, comma));
    if (text.empty() || text.find_first_of("/@") != std::string_view::npos || hosts.size() == most_hosts) {
      fail(Errc::invalid_argument, "registry {} must name 1 to {} hosts, as in longarm://head or longarm://a,b,c:7000",
           quote(location), most_hosts);
    }
    const HostAndPort parsed = HostAndPort::parse(text);
    if (parsed.port == 0) fail(Errc::invalid_argument, "registry {} has port 0; give its host's port", quote(location));
    if (std::ranges::count(hosts, parsed.to_string()) == 0) hosts.push_back(parsed.to_string());
    more = comma != std::string_view::npos;
    if (more) rest.remove_prefix(comma + 1);
  }
  return hosts;
}

// By tcp, so that it is encrypted, and takes nothing of a card.
ClientOptions options_for_hosts(const ClientOptions& own) {
  return {.token = own.token,
          .transport = Transport::tcp,
          .timeout = 5s,
          .wait_for_server = false,
          .network = own.network,
          .all_links = false,
          .streams = 1,
          .encrypt = own.encrypt};
}

Error blame_host(std::string_view host, const Error& error) {
  if (error.errc() == Errc::unknown_method)
    return make_error(Errc::not_supported, "the server at {} hosts no registry; start it with --host-registry", host);
  const bool lasts = error.origin() == Origin::caller && error.errc() != Errc::host_limit;
  return make_error(lasts ? error.errc() : Errc::registry, "registry longarm://{}: {}", host, error.what());
}

void Record::append_to(std::string& bytes) const {
  append_text(bytes, key);
  append(bytes, revision, joined, state);
  append_text(bytes, text);
}

Record Record::decode(wire::Reader& in) {
  Record record{std::string(in.get_sized().text())};
  in.get_into(record.revision, record.joined, record.state);
  if (record.state > State::expired) fail(Errc::protocol, "a registry entry is in an unknown state");
  record.text = in.get_sized().text();
  return record;
}

std::string Receipt::encode() const {
  std::string bytes;
  append(bytes, std::uint8_t{0}, host_id, joined);
  return bytes;
}

std::string Receipt::encode(const Error& refusal) {
  std::string bytes;
  append(bytes, static_cast<std::uint8_t>(refusal.errc()));
  append_text(bytes, std::string_view(refusal.what()).substr(0, 1000));
  return bytes;
}

Receipt Receipt::decode(ConstBytes bytes) {
  wire::Reader in(bytes);
  if (const auto code = static_cast<Errc>(in.get<std::uint8_t>()); code != Errc{}) {
    const bool is_refusal = code == Errc::access_denied || code == Errc::too_large;
    throw Error(is_refusal ? code : Errc::protocol, printable(in.get_sized().text()));
  }
  Receipt receipt;
  in.get_into(receipt.host_id, receipt.joined);
  return receipt;
}

std::string Question::encode() const {
  std::string bytes;
  append_text(bytes, prefix);
  append(bytes, since.host_id, since.change, hold);
  return bytes;
}

Question Question::decode(ConstBytes bytes) {
  wire::Reader in(bytes);
  Question question{std::string(in.get_sized().text()), {}};
  in.get_into(question.since.host_id, question.since.change, question.hold);
  return question;
}

std::string Summary::encode() const {
  std::string bytes;
  append(bytes, now.host_id, now.change, static_cast<std::uint32_t>(std::min<Duration>(age, 1h).count()), whole);
  return bytes;
}

Summary Summary::decode(ConstBytes bytes) {
  wire::Reader in(bytes);
  Summary summary;
  std::uint32_t age = 0;
  in.get_into(summary.now.host_id, summary.now.change, age, summary.whole);
  summary.age = Duration(age);
  return summary;
}

}  // namespace longarm::registry::hosted
