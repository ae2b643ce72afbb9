#include "support/checks.hpp"

#include <cstring>
#include <fstream>
#include <random>
#include <thread>

#include "base/descriptor.hpp"
#include "base/error.hpp"

namespace longarm::test {
namespace {

/// The pattern from `position` to the end of its period, which is a prime so that no likely slip goes unseen.
ConstBytes pattern_from(std::uint64_t position) {
  static const std::vector<std::byte> period = [] {
    std::vector<std::byte> bytes(65521);
    std::minstd_rand random(7);
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(1 + random() % 255);
    return bytes;
  }();
  return std::span(period).subspan(position % period.size());
}

testing::AssertionResult matches(ConstBytes bytes, const std::function<ConstBytes(std::size_t)>& expected_from) {
  if (is_on_gpu(bytes)) return matches(on_host(bytes), expected_from);
  for (std::size_t done = 0; done < bytes.size();) {
    const ConstBytes expected = expected_from(done);
    const auto part = bytes.subspan(done, std::min(expected.size(), bytes.size() - done));
    if (std::memcmp(part.data(), expected.data(), part.size()) != 0) {
      const auto wrong = std::mismatch(part.begin(), part.end(), expected.begin());
      return testing::AssertionFailure() << fmt::format("byte {} of {} is {}, not {}",
                                                        done + (wrong.first - part.begin()), bytes.size(),
                                                        int(*wrong.first), int(*wrong.second));
    }
    done += part.size();
  }
  return testing::AssertionSuccess();
}

bool repeat_until(const std::function<bool()>& condition, Duration limit, const std::function<void()>& pause) {
  const TimePoint deadline = Clock::now() + limit;
  while (!condition()) {
    if (Clock::now() > deadline) return false;
    pause();
  }
  return true;
}

}  // namespace

std::vector<std::byte> on_host(ConstBytes bytes) {
  std::vector<std::byte> copy(bytes.size());
  copy_bytes(copy, bytes);
  return copy;
}

void clear(Bytes bytes) {
  if (is_on_gpu(bytes)) return copy_bytes(bytes, std::vector<std::byte>(bytes.size()));
  if (!bytes.empty()) std::memset(bytes.data(), 0, bytes.size());
}

void fill_pattern(Bytes bytes, std::uint64_t position) {
  if (is_on_gpu(bytes)) return copy_bytes(bytes, pattern(bytes.size(), position));
  for (std::size_t done = 0; done < bytes.size();) {
    const ConstBytes source = pattern_from(position + done);
    const std::size_t length = std::min(source.size(), bytes.size() - done);
    std::memcpy(bytes.data() + done, source.data(), length);
    done += length;
  }
}

std::vector<std::byte> pattern(std::size_t size, std::uint64_t position) {
  std::vector<std::byte> bytes(size);
  fill_pattern(bytes, position);
  return bytes;
}

testing::AssertionResult has_pattern(ConstBytes bytes, std::uint64_t position) {
  return matches(bytes, [&](std::size_t done) { return pattern_from(position + done); });
}

testing::AssertionResult is_zero(ConstBytes bytes) {
  static constexpr std::array<std::byte, 16384> zeros{};
  return matches(bytes, [](std::size_t) { return ConstBytes(zeros); });
}

std::optional<Error> error_of(const std::function<void()>& action) {
  try {
    action();
    return std::nullopt;
  } catch (const Error& error) {
    return error;
  }
}

testing::AssertionResult fails(std::initializer_list<Errc> codes, const std::function<void()>& action,
                               std::initializer_list<std::string_view> words) {
  const std::optional<Error> error = error_of(action);
  if (!error) return testing::AssertionFailure() << "it succeeded";
  const std::string_view message = error->what();
  const auto wrong = [&](std::string_view how) {
    return testing::AssertionFailure() << fmt::format("[{}] \"{}\" {}", error->code().message(), message, how);
  };
  if (std::find(codes.begin(), codes.end(), error->errc()) == codes.end()) return wrong("is the wrong error");
  if (message.empty() || message.find('\n') != std::string_view::npos) return wrong("is not one line");
  for (const std::string_view word : words) {
    if (message.find(word) == std::string_view::npos) return wrong(fmt::format("doesn't mention \"{}\"", word));
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult fails(Errc code, const std::function<void()>& action,
                               std::initializer_list<std::string_view> words) {
  return fails({code, code}, action, words);
}

bool eventually(const std::function<bool()>& condition, Duration limit) {
  return repeat_until(condition, limit, [] { std::this_thread::sleep_for(2ms); });
}

bool eventually(const Client& client, const std::function<bool()>& condition, Duration limit) {
  return repeat_until(condition, limit, [&] { client.wait(2ms); });
}

void run_for(const Client& client, Duration time) {
  for (const TimePoint end = Clock::now() + time; Clock::now() < end;) {
    client.wait(std::chrono::ceil<Duration>(end - Clock::now()));
  }
}

std::string own_loopback() {
  return fmt::format("127.{}.{}.{}", 64 + (getpid() >> 16), getpid() >> 8 & 255, getpid() & 255);
}

std::uint64_t used(const std::vector<DeviceStatus>& devices, ResourceUse DeviceStatus::*resource) {
  std::uint64_t sum = 0;
  for (const DeviceStatus& device : devices) sum += (device.*resource).used;
  return sum;
}

std::uint64_t total(const std::vector<DeviceStatus>& devices, std::uint64_t DeviceStatus::*count) {
  std::uint64_t sum = 0;
  for (const DeviceStatus& device : devices) sum += device.*count;
  return sum;
}

ScratchFile::ScratchFile(ConstBytes contents) : path_(testing::TempDir() + "longarm-XXXXXX") {
  const Descriptor file(check(mkstemp(path_.data()), "make a scratch file"));
  std::ofstream(path_, std::ios::binary) << contents.text();
}

ScratchFolder::ScratchFolder() {
  if (mkdtemp(path_.data()) == nullptr) throw errno_error("make a folder");
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

ScratchFile::~ScratchFile() { unlink(path_.c_str()); }

std::string ScratchFile::contents() const {
  std::ostringstream all;
  all << std::ifstream(path_, std::ios::binary).rdbuf();
  return all.str();
}

}  // namespace longarm::test
