#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "tcp/sandbox.hpp"

namespace longarm::fabric::tcp::test {
namespace {

/// From `low` to `high`, both included, whatever the size of the case.
std::uint32_t pick(std::uint32_t low, std::uint32_t high) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(low, high + 1));
}

Memory some_bytes(std::size_t size) {
  Memory bytes(size, static_cast<std::byte>(pick(0, 255)));
  for (std::size_t at = 0; at < size; at += 61) bytes[at] = static_cast<std::byte>(at);
  return bytes;
}

/// A conversation that breaks no rule, and what it should leave in the writable area.
struct Script {
  Memory stream;
  std::vector<std::size_t> frame_starts;
  std::vector<std::pair<std::uint32_t, Memory>> writes;
  std::size_t completions = 0;

  Script() {
    for (std::uint32_t count = pick(1, 12); count != 0; --count) {
      const std::uint32_t kind = pick(0, 3);
      if (kind == 0 && sends_ < 2) {
        add_send();
      } else if (kind == 1 && responses_ < 2) {
        add_response();
      } else if (kind == 2 && reads_ < Sandbox::read_depth) {
        const std::uint32_t offset = pick(0, Sandbox::small_size);
        add(read_frame(++reads_, Sandbox::readable, offset, pick(0, Sandbox::small_size - offset)));
      } else if (pick(0, 2) == 0) {
        add_run();
      } else {
        const std::uint32_t size = pick(0, 2) == 0 ? pick(16'000, Sandbox::writable_size) : pick(0, 100);
        writes.emplace_back(Sandbox::writable_size - size - pick(0, 1) * pick(0, Sandbox::writable_size - size),
                            some_bytes(size));
        add(write_frame(Sandbox::writable, writes.back().first, writes.back().second));
      }
    }
  }

 private:
  void add(const Memory& frame) {
    frame_starts.push_back(stream.size());
    stream = std::move(stream) + frame;
  }
  void add_send() {
    const std::uint32_t first = pick(0, Sandbox::small_size);
    add(send_frame(++sends_, some_bytes(first), 0, false));
    add(send_frame(sends_, some_bytes(pick(0, Sandbox::small_size - first)), first));
    ++completions;
  }
  /// The long frame has the rest read straight into place.
  void add_run() {
    const std::uint32_t size = pick(1, 700);
    std::uint32_t at = 0;
    for (std::uint32_t behind = 6; behind-- > 0; at += static_cast<std::uint32_t>(writes.back().second.size())) {
      writes.emplace_back(at, some_bytes(at == 0 ? 16'384 : size));
      add(with_run(write_frame(Sandbox::writable, at, writes.back().second, behind == 0),
                   at == 0 ? 0 : std::min(behind, longest_run)));
    }
  }
  void add_response() {
    const std::uint32_t size = Sandbox::sink_sizes[responses_++];
    const std::uint32_t first = pick(0, 1) * pick(0, size);
    if (first != 0) add(response_frame(0, some_bytes(first), false));
    add(response_frame(first, some_bytes(size - first)));
    ++completions;
  }

  std::uint32_t sends_ = 0, reads_ = 0, responses_ = 0;
};

void feed_in_pieces(Sandbox& sandbox, ConstBytes stream) {
  const std::uint32_t most = pick(0, 1) == 0 ? 8 : 70;
  // Small pieces at first and after each jump, which is where they cut headers.
  for (std::uint32_t count = 1; !stream.empty(); ++count) {
    const std::size_t size = std::min<std::size_t>(stream.size(), pick(1, count % 24 == 0 ? 20'000 : most));
    sandbox.feed(stream.first(size));
    stream = stream.subspan(size);
  }
}

void holds(const std::function<void()>& property) {
  rc::detail::TestParams parameters;
  parameters.seed = 5044;
  parameters.maxSuccess = 150;
  const auto result = rc::detail::checkTestable(property, rc::detail::TestMetadata{}, parameters);
  std::ostringstream report;
  rc::detail::printResultMessage(result, report);
  EXPECT_TRUE(result.is<rc::detail::SuccessResult>()) << report.str();
}

TEST(Properties, HowTheStreamsAreCutUpMakesNoDifference) {
  holds([] {
    const Script script;
    const bool crc = pick(0, 1) == 0;
    Sandbox whole(crc);
    Memory expected(whole.area(Sandbox::writable).begin(), whole.area(Sandbox::writable).end());
    for (const auto& [offset, bytes] : script.writes) std::ranges::copy(bytes, expected.data() + offset);
    whole.feed(whole.localise(script.stream));
    whole.drain(SIZE_MAX);
    RC_ASSERT(!whole.outcome().fault.has_value());
    RC_ASSERT(whole.outcome().completions.size() == script.completions);
    RC_ASSERT(whole.area(Sandbox::writable).text() == ConstBytes(expected).text());

    Sandbox cut(crc);
    feed_in_pieces(cut, cut.localise(script.stream));
    while (cut.drain(pick(0, 150))) continue;
    const bool same = cut.outcome() == whole.outcome();
    RC_ASSERT(same);
  });
}

TEST(Properties, MutatedFramesReachNothingOutsideTheirKeys) {
  holds([] {
    Script script;
    for (std::uint32_t count = pick(1, 3); count != 0; --count) {
      const std::size_t at = *rc::gen::elementOf(script.frame_starts) + pick(0, read_request_size - 1);
      if (at >= script.stream.size()) continue;
      script.stream[at] ^= static_cast<std::byte>(pick(0, 1) == 0 ? 1U << pick(0, 7) : pick(1, 7));
    }
    Sandbox sandbox(pick(0, 1) == 0);
    feed_in_pieces(sandbox, sandbox.localise(script.stream));
    sandbox.drain(SIZE_MAX);
    RC_ASSERT(sandbox.is_intact());
  });
}

TEST(Properties, ARunThatIsNotAsAnnouncedReachesNothingElseAndLosesNoFrame) {
  holds([] {
    Sandbox sandbox(false);
    const bool is_write = pick(0, 1) == 0;
    const std::uint32_t size = pick(1, 600);
    const auto frame = [&](std::uint32_t at, std::uint32_t count, bool last) {
      return with_run(is_write ? write_frame(Sandbox::writable, at, some_bytes(count), last)
                               : response_frame(at, some_bytes(count), last),
                      pick(0, longest_run));
    };
    const std::uint32_t end = is_write ? Sandbox::writable_size : Sandbox::sink_sizes[1];
    const Memory stream = response_frame(0, Memory(Sandbox::sink_sizes[0])) + frame(0, 16'384, false) +
                          frame(16'384, size, false) + send_frame(1, some_bytes(pick(0, 200))) +
                          frame(16'384 + size, end - 16'384 - size, true) + send_frame(2, "x");
    const Memory localised = sandbox.localise(stream);
    const std::size_t cut = pick(0, 1) == 0 ? pick(0, 16'384) : pick(16'484, 16'500 + size);
    sandbox.feed(ConstBytes(localised).first(cut));
    sandbox.feed(ConstBytes(localised).subspan(cut));
    RC_ASSERT(!sandbox.outcome().fault.has_value());
    RC_ASSERT(sandbox.outcome().completions.size() == (is_write ? 3U : 4U));
    RC_ASSERT(sandbox.is_intact());
  });
}

TEST(Properties, NothingLandsAfterItsKeyIsWithdrawn) {
  holds([] {
    Sandbox sandbox(pick(0, 3) == 0);
    const Memory stream = sandbox.localise(Script().stream);
    const std::size_t before = pick(0, static_cast<std::uint32_t>(stream.size()));
    sandbox.feed(ConstBytes(stream).first(before));
    sandbox.withdraw_writable();
    feed_in_pieces(sandbox, ConstBytes(stream).subspan(before));
    RC_ASSERT(sandbox.is_intact());
  });
}

TEST(Properties, AReadIsSentExactlyWhenSomeOfItsEarlyResponseWasDropped) {
  holds([] {
    Sandbox sandbox(pick(0, 3) == 0);
    for (const std::uint32_t size : Sandbox::sink_sizes)
      sandbox.feed(sandbox.localise(response_frame(0, Memory(size))));
    const Memory payload = some_bytes(Sandbox::late_size);
    const std::uint32_t first = pick(0, Sandbox::late_size - 1);
    const Memory offer = offer_frame(Sandbox::late_key, 0, Sandbox::late_size);
    const Memory stream = sandbox.localise(offer + early_frame(0, ConstBytes(payload).first(first), false) +
                                           early_frame(first, ConstBytes(payload).subspan(first)));
    const auto whole = static_cast<std::uint32_t>(stream.size());
    const std::uint32_t posted_at = pick(0, 3) == 0 ? whole : pick(static_cast<std::uint32_t>(offer.size()), whole);
    const bool is_too_late = pick(0, 2) == 0;

    feed_in_pieces(sandbox, ConstBytes(stream).first(posted_at));
    if (is_too_late) sandbox.clear_stash();
    RC_ASSERT(sandbox.is_intact());
    const ConstBytes sink = sandbox.post_late_read();
    sandbox.drain(SIZE_MAX);
    sandbox.clear_stash();
    feed_in_pieces(sandbox, ConstBytes(stream).subspan(posted_at));

    const bool was_sent = !sandbox.outcome().output.empty();
    RC_ASSERT(is_too_late || !was_sent);
    RC_ASSERT(sandbox.outcome().completions.size() == (was_sent ? 2U : 3U));
    if (was_sent) sandbox.feed(sandbox.localise(response_frame(0, payload)));
    RC_ASSERT(!sandbox.outcome().fault.has_value());
    RC_ASSERT(sink.text() == ConstBytes(payload).text());
  });
}

TEST(Properties, WithCrcsADamagedFrameChangesNothing) {
  holds([] {
    Sandbox sandbox(true);
    const auto untouched = sandbox.outcome().memory;
    Memory frame = sandbox.localise(write_frame(Sandbox::writable, pick(0, 100), some_bytes(pick(1, 18'000))));
    frame[pick(0, static_cast<std::uint32_t>(frame.size() - 1))] ^= static_cast<std::byte>(pick(1, 255));
    feed_in_pieces(sandbox, frame);
    const bool same = sandbox.outcome().memory == untouched;
    RC_ASSERT(same);
  });
}

}  // namespace
}  // namespace longarm::fabric::tcp::test
