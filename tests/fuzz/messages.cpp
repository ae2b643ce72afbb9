// Fuzzes the decoders of handshakes, control messages and reports. An input's first byte picks one.
// Each must throw `protocol`, or give a value that encodes to something it accepts and encodes in the same way.

#include "wire/messages.hpp"

#include <cstdlib>

#include "wire/handshake.hpp"
#include "wire/reports.hpp"

namespace {

using namespace longarm;
using namespace longarm::wire;

template <class Message>
std::string recode_message(ConstBytes bytes) {
  Reader in(bytes);
  MessageSpace space;
  Writer out(space);
  Header::decode(in).encode(out);
  Message::decode(in).encode(out);
  return std::string(ConstBytes(out.written()).text());
}

template <class Handshake>
std::string recode_handshake(ConstBytes bytes) {
  return Handshake::decode(bytes).encode();
}

std::string recode_status(ConstBytes bytes) { return encode_status(decode_status(bytes)); }

constexpr std::array recoders{recode_message<Failure>,
                              recode_message<OpenRequest>,
                              recode_message<OpenReply>,
                              recode_message<IdList>,
                              recode_message<AtomicRequest>,
                              recode_message<CallRequest>,
                              recode_message<CallReply>,
                              recode_handshake<Hello>,
                              recode_handshake<Answer>,
                              recode_message<Credits>,
                              recode_message<FolderReply>,

                              recode_status};

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size == 0 || size - 1 > max_message_size) return 0;
  const auto recode = recoders[data[0] % recoders.size()];
  std::string encoded;
  try {
    encoded = recode({data + 1, size - 1});
  } catch (const Error& error) {
    if (error.errc() != Errc::protocol) throw;
    return 0;
  }
  if (recode(encoded) != encoded) std::abort();
  return 0;
}
