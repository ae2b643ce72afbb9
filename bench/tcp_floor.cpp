// The least that iWARP-framed READs over loopback TCP can cost: no checks, no queues, and both ends spinning.
// Usage: tcp_floor SIZE BATCH SECONDS      Prints JSON. bench/peers builds and runs it.

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <string>
#include <system_error>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t request_bytes = 52;
constexpr std::size_t frame_bytes = 20;
constexpr std::size_t most_payload = 65520;
constexpr std::size_t copy_below = 2048;

int check(int result) {
  if (result < 0) throw std::system_error(errno, std::generic_category());
  return result;
}

/// False when the other end has gone.
bool move_all(int fd, std::vector<iovec> parts, bool sending) {
  for (std::size_t at = 0; at < parts.size();) {
    msghdr message{};
    message.msg_iov = &parts[at];
    // A receiver knows one frame at a time: its payload and the next header.
    message.msg_iovlen = std::min<std::size_t>(parts.size() - at, sending ? 1024 : 2);
    const ssize_t result =
        sending ? sendmsg(fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL) : recvmsg(fd, &message, MSG_DONTWAIT);
    if (result < 0 && errno == EAGAIN) continue;
    if (result <= 0) return false;
    auto moved = static_cast<std::size_t>(result);
    for (; at < parts.size() && moved >= parts[at].iov_len; ++at) moved -= parts[at].iov_len;
    if (moved != 0) parts[at] = {static_cast<char*>(parts[at].iov_base) + moved, parts[at].iov_len - moved};
  }
  return true;
}

/// One batch of requests and of responses, as either end sees them.
class Exchange {
 public:
  Exchange(std::size_t size, std::size_t batch) : size_(size), batch_(batch) {
    if (size < copy_below) responses_ = {{packed_.data(), packed_.size()}};
    for (std::size_t at = 0; size >= copy_below && at < memory_.size();) {
      const std::size_t payload = std::min(most_payload, size - at % size);
      responses_.push_back({header_, frame_bytes});
      responses_.push_back({&memory_[at], payload});
      at += payload;
    }
  }

  bool answer(int fd) {
    if (!move_all(fd, requests_, false)) return false;
    copy_small_payloads(true);
    return move_all(fd, responses_, true);
  }

  bool ask(int fd) {
    if (!move_all(fd, requests_, true) || !move_all(fd, responses_, false)) return false;
    copy_small_payloads(false);
    return true;
  }

 private:
  void copy_small_payloads(bool into_frames) {
    for (std::size_t index = 0; size_ < copy_below && index < batch_; ++index) {
      char* framed = &packed_[index * (size_ + frame_bytes) + frame_bytes];
      char* plain = &memory_[index * size_];
      std::memcpy(into_frames ? framed : plain, into_frames ? plain : framed, size_);
    }
  }

  const std::size_t size_;
  const std::size_t batch_;
  std::vector<char> memory_ = std::vector<char>(size_ * batch_, 1);
  std::vector<char> asks_ = std::vector<char>(request_bytes * batch_);
  std::vector<char> packed_ = std::vector<char>((size_ + frame_bytes) * batch_);
  char header_[frame_bytes]{};
  std::vector<iovec> requests_{{asks_.data(), asks_.size()}};
  std::vector<iovec> responses_;
};

}  // namespace

int main(int count, char** words) {
  if (count != 4) {
    std::fputs("usage: tcp_floor SIZE BATCH SECONDS\n", stderr);
    return 2;
  }
  const std::size_t size = std::stoul(words[1]);
  const std::size_t batch = std::stoul(words[2]);
  const double seconds = std::stod(words[3]);

  sockaddr_in loopback{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  auto* address = reinterpret_cast<sockaddr*>(&loopback);
  socklen_t length = sizeof loopback;
  const int listener = check(socket(AF_INET, SOCK_STREAM, 0));
  check(bind(listener, address, length));
  check(listen(listener, 1));
  check(getsockname(listener, address, &length));
  const bool serving = check(fork()) == 0;
  const int fd = check(serving ? accept(listener, nullptr, nullptr) : socket(AF_INET, SOCK_STREAM, 0));
  if (!serving) check(connect(fd, address, length));
  const int on = 1;
  check(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on));

  Exchange exchange(size, batch);
  if (serving) {
    while (exchange.answer(fd)) continue;
    return 0;
  }
  std::vector<double> times;
  const auto start = Clock::now();
  double spent = 0;
  do {
    if (!exchange.ask(fd)) return 1;
    const double now = std::chrono::duration<double>(Clock::now() - start).count();
    times.push_back(now - spent);
    spent = now;
  } while (spent < seconds);
  close(fd);
  wait(nullptr);

  std::sort(times.begin(), times.end());
  const double rate = static_cast<double>(times.size() * batch) / spent;
  std::printf("{\"ops_per_second\":%.0f,\"bytes_per_second\":%.0f,\"p50_us\":%.2f}\n", rate,
              rate * static_cast<double>(size), times[times.size() / 2] * 1e6);
}
