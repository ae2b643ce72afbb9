#include "wire/handshake.hpp"

#include <sodium.h>
#include <xxhash.h>

#include "fabric/fabric.hpp"

namespace longarm::wire {
namespace {

// The magic, the version and the length of the whole: a device may pad private data.
constexpr std::string_view magic = "LARM";
constexpr std::size_t preamble_size = 6;

template <class PutFields>
std::string frame(std::size_t room, PutFields put_fields) {
  std::string data(room, '\0');
  Writer out(data);
  out.put_bytes(magic);
  out.put(wire_version, std::uint8_t{0});
  put_fields(out);
  data.resize(out.written().size());
  data[preamble_size - 1] = static_cast<char>(data.size());
  return data;
}

Reader unframe(ConstBytes data) {
  if (peer_version(data) != wire_version) fail(Errc::protocol, "a handshake isn't of wire version {}", wire_version);
  Reader in(Reader(data).get_bytes(static_cast<std::uint8_t>(data[preamble_size - 1])));
  in.get_bytes(preamble_size);
  return in;
}

std::uint8_t pack_depths(std::uint32_t high, std::uint32_t low) {
  return static_cast<std::uint8_t>(std::countr_zero(high) << 4 | std::countr_zero(low));
}

void unpack_depths(Reader& in, std::uint32_t& high, std::uint32_t& low) {
  const unsigned packed = in.get<std::uint8_t>();
  high = 1U << (packed >> 4U);
  low = 1U << (packed & 15U);
}

std::uint8_t pack_flags(bool first, bool second, unsigned rest = 0) {
  return static_cast<std::uint8_t>((first ? 1U : 0U) | (second ? 2U : 0U) | rest << 2U);
}

void get_array(Reader& in, Bytes array) { std::memcpy(array.data(), in.get_bytes(array.size()).data(), array.size()); }

std::string without_proof(std::string data) {
  data.resize(data.size() - sizeof(Proof));
  return data;
}

}  // namespace

std::optional<std::uint8_t> peer_version(ConstBytes data) {
  if (data.size() < preamble_size || !data.text().starts_with(magic)) return std::nullopt;
  return static_cast<std::uint8_t>(data[magic.size()]);
}

std::string Hello::encode() const {
  return frame(fabric::max_connect_data, [&](Writer& out) {
    out.put(pack_flags(autonomous, depth_explicit, static_cast<unsigned>(stage) | (extra ? 4U : 0U)),
            pack_depths(read_depth, served_depth), predecessor);
    out.put_bytes(nonce);
    out.put(challenge);
    out.put_bytes(proof);
  });
}

Hello Hello::decode(ConstBytes data) {
  Reader in = unframe(data);
  Hello hello;
  const unsigned flags = in.get<std::uint8_t>();
  hello.autonomous = (flags & 1U) != 0;
  hello.depth_explicit = (flags & 2U) != 0;
  hello.extra = (flags & 16U) != 0;
  hello.stage = static_cast<Stage>(flags >> 2U & 3U);
  if (hello.stage > Stage::proving) fail(Errc::protocol, "a hello is at an unknown stage");
  unpack_depths(in, hello.read_depth, hello.served_depth);
  in.get_into(hello.predecessor);
  get_array(in, hello.nonce);
  in.get_into(hello.challenge);
  get_array(in, hello.proof);
  return hello;
}

fabric::PresharedKey::Identity Hello::key_identity() const {
  fabric::PresharedKey::Identity identity{};
  std::ranges::copy(proof, std::ranges::copy(nonce, identity.begin()).out);
  return identity;
}

std::string Answer::encode() const {
  return frame(fabric::max_reject_data, [&](Writer& out) {
    out.put(verdict, pack_flags(autonomous, has_rdma), pack_depths(read_depth, server_read_depth), server_id, service,
            connection_id, value);
    out.put_bytes(proof);
  });
}

Answer Answer::decode(ConstBytes data) {
  Reader in = unframe(data);
  Answer answer;
  in.get_into(answer.verdict);
  const unsigned flags = in.get<std::uint8_t>();
  answer.autonomous = (flags & 1U) != 0;
  answer.has_rdma = (flags & 2U) != 0;
  unpack_depths(in, answer.read_depth, answer.server_read_depth);
  in.get_into(answer.server_id, answer.service, answer.connection_id, answer.value);
  get_array(in, answer.proof);
  return answer;
}

std::uint64_t service_hash(std::string_view name) { return XXH3_64bits(name.data(), name.size()); }

Secret::Secret(std::string_view token) {
  const auto* text = reinterpret_cast<const unsigned char*>(token.data());
  if (sodium_init() < 0 || crypto_generichash(key_.data(), key_.size(), text, token.size(), nullptr, 0) != 0) {
    fail(Errc::system, "cannot derive a key from the token");
  }
}

Secret::~Secret() { sodium_memzero(key_.data(), key_.size()); }

Proof Secret::hint(const Nonce& nonce) const { return sign("which" + std::string(ConstBytes(nonce).text())); }

Proof Secret::prove(const Hello& hello, std::uint64_t server_id) const {
  std::string id(sizeof server_id, '\0');
  Writer(id).put(server_id);
  return sign("client" + id + without_proof(hello.encode()));
}

Proof Secret::prove(const Answer& answer, const Hello& hello) const {
  return sign("server" + hello.encode() + without_proof(answer.encode()));
}

bool Secret::has_identity(const fabric::PresharedKey::Identity& identity) const {
  Nonce nonce{};
  Proof named{};
  Reader in(identity);
  get_array(in, nonce);
  get_array(in, named);
  return same(named, hint(nonce));
}

fabric::PresharedKey::Key Secret::tls_key() const {
  fabric::PresharedKey::Key derived{};
  if (crypto_kdf_derive_from_key(derived.data(), derived.size(), 1, "larm-tls", key_.data()) != 0)
    fail(Errc::system, "cannot derive a key from the token");
  return derived;
}

bool Secret::same(const Proof& left, const Proof& right) {
  return sodium_memcmp(left.data(), right.data(), left.size()) == 0;
}

Proof Secret::sign(const std::string& text) const {
  Proof proof{};
  if (crypto_generichash(reinterpret_cast<unsigned char*>(proof.data()), proof.size(),
                         reinterpret_cast<const unsigned char*>(text.data()), text.size(), key_.data(),
                         key_.size()) != 0) {
    fail(Errc::system, "cannot compute a proof");
  }
  return proof;
}

}  // namespace longarm::wire
