// Fuzzes MPA's handshake and the frame parser. An input is four bytes of choices, and then what the peer sends.

#include <cstdlib>
#include <random>

#include "fabric/tcp/mpa_frame.hpp"
#include "tcp/sandbox.hpp"

namespace {

using namespace longarm;
using namespace longarm::fabric::tcp;
using namespace longarm::fabric::tcp::test;

constexpr std::size_t choices_size = 4;

void fuzz_greeting(ConstBytes stream, std::size_t piece) {
  MpaParser parser(MpaFrame::Kind::request);
  auto state = MpaParser::State::incomplete;
  while (state == MpaParser::State::incomplete && !stream.empty()) {
    const std::size_t size = std::min({piece, parser.wanted(), stream.size()});
    state = parser.feed(stream.first(size));
    stream = stream.subspan(size);
  }
  if (state != MpaParser::State::complete) return;

  const Memory reply = encode(reply_to(parser.mpa_frame(), 8, 8, "data"));
  MpaParser checker(MpaFrame::Kind::reply);
  if (checker.feed(reply) != MpaParser::State::complete || checker.mpa_frame().data.size() != 4) std::abort();
}

void fuzz_frames(ConstBytes input, bool crc, std::size_t piece, std::size_t withdraw_at, std::size_t room) {
  Sandbox sandbox(crc);
  const Memory localised = sandbox.localise({input.begin(), input.end()});
  ConstBytes stream = localised;
  for (std::size_t turn = 1; !stream.empty(); ++turn) {
    const std::size_t size = std::min(piece * (turn % 16 == 0 ? 512 : 1), stream.size());
    sandbox.feed(stream.first(size));
    stream = stream.subspan(size);
    if (turn == (room & 7U) + 1) sandbox.post_late_read();
    if (turn % 3 == 0) sandbox.clear_stash();
    sandbox.drain(room);
    if (turn == withdraw_at) sandbox.withdraw_writable();
  }
  sandbox.drain(SIZE_MAX);
  if (!sandbox.is_intact()) std::abort();
}

/// Something that a parser takes, or nearly does.
Memory plausible_bytes(std::minstd_rand& random) {
  const auto below = [&](std::uint32_t limit) { return static_cast<std::uint32_t>(random() % limit); };
  const std::uint32_t key = below(Sandbox::area_end);
  const Memory payload(below(4) == 0 ? Sandbox::sink_sizes[below(2)] : below(40));
  switch (below(9)) {
    case 7:
      return offer_frame(Sandbox::late_key, 0, below(2) == 0 ? Sandbox::late_size : below(40));
    case 8:
      return early_frame(0, payload, below(2) == 0);
    case 0:
      return with_run(write_frame(key, below(Sandbox::small_size), payload, below(2) == 0), below(longest_run + 1));
    case 1:
      return read_frame(1 + below(5), key, below(Sandbox::small_size), below(Sandbox::small_size));
    case 2:
      return response_frame(0, payload, below(2) == 0);
    case 3:
      return send_frame(1 + below(3), payload, 0, below(2) == 0);
    case 4:
      return invalidating_frame(1 + below(2), payload, key);
    case 5:
      return encode_terminate({}, false);
    default:
      return encode({});
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size < choices_size) return 0;
  const ConstBytes stream(data + choices_size, size - choices_size);
  fuzz_greeting(stream, 1 + data[1]);
  fuzz_frames(stream, data[0] % 2 == 1, 1 + data[1], data[2], data[3]);
  return 0;
}

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t max_size);

/// Now and then it puts a whole frame at the front or the back, which byte mutations would be slow to find.
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t max_size,
                                               unsigned seed) {
  std::minstd_rand random(seed);
  if (size < choices_size || random() % 4 != 0) return LLVMFuzzerMutate(data, size, max_size);
  const Memory added = plausible_bytes(random);
  if (size + added.size() > max_size) return size;
  const std::size_t at = random() % 2 == 0 ? choices_size : size;
  std::memmove(data + at + added.size(), data + at, size - at);
  std::memcpy(data + at, added.data(), added.size());
  return size + added.size();
}
