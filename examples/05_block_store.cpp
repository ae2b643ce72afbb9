// A store of 1 MiB blocks. No block is copied: the server keeps the buffer that a put arrived in and answers gets
// from it, and the client's buffers are pinned. The client runs from an epoll loop of its own, beside a timer.
//
//   05_block_store serve LISTEN
//   05_block_store check BLOCKS     puts that many blocks, gets each back and compares it

#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <cstring>
#include <iostream>
#include <longarm/longarm.hpp>
#include <mutex>
#include <numeric>

using namespace longarm;

namespace {

constexpr std::size_t block_size = 1_MiB;
constexpr std::size_t capacity = 1024;  // In blocks.

void serve(const std::string& listen) {
  std::mutex mutex;  // Handlers run on several threads.
  std::vector<Buffer> blocks(capacity);
  const auto block_of = [&](const Call& call) -> Buffer& {
    const std::size_t number = std::stoul(std::string(call.args().text()));
    if (number >= capacity) throw std::out_of_range("blocks are numbered below " + std::to_string(capacity));
    return blocks[number];
  };

  Server server({.listen = {listen}, .name = "block-store", .max_payload = block_size});
  server.handle("put", [&](Call call) {
    if (call.input().size() != block_size) return call.fail("a block has exactly 1 MiB");
    const std::lock_guard lock(mutex);
    block_of(call) = call.input();  // A get that is still sending the old block keeps it alive.
    call.reply();
  });
  server.handle("get", [&](Call call) {
    const std::lock_guard lock(mutex);
    const Buffer& block = block_of(call);
    block.empty() ? call.fail("that block was never put") : call.reply({}, block);
  });
  server.start();
  pause();
}

/// Keeps several blocks in flight, each callback starting the next step. Errors come out of `Client::poll`.
class Checker {
 public:
  Checker(const Client& client, std::size_t blocks) : store_(client.connect("@block-store")), blocks_(blocks) {
    for (int lane = 0; lane < 4; ++lane) put_next(client.allocate(block_size), client.allocate(block_size));
  }

  [[nodiscard]] std::size_t checked() const { return checked_; }

 private:
  void put_next(const Buffer& sent, const Buffer& received) {
    if (started_ == blocks_) return;
    const std::span words(reinterpret_cast<std::uint64_t*>(sent.data()), block_size / sizeof(std::uint64_t));
    std::iota(words.begin(), words.end(), std::uint64_t{started_} << 32U);
    const std::string number = std::to_string(started_++);
    store_.async_call("put", number, {.input = sent}).on_done([=, this](Result<Reply> put) {
      put.value();
      get_back(number, sent, received);
    });
  }

  void get_back(const std::string& number, const Buffer& sent, const Buffer& received) {
    store_.async_call("get", number, {.output = received}).on_done([=, this](Result<Reply> got) {
      if (got.value().output.size() != block_size || std::memcmp(received.data(), sent.data(), block_size) != 0) {
        throw std::runtime_error("block " + number + " came back changed");
      }
      ++checked_;
      put_next(sent, received);
    });
  }

  Connection store_;
  std::size_t blocks_;
  std::size_t started_ = 0;
  std::size_t checked_ = 0;
};

template <class Number>
Number must(Number result) {
  if (result < 0 && errno != EINTR) throw std::system_error(errno, std::generic_category());
  return result;
}

void check(std::size_t blocks) {
  const Client client;
  Checker checker(client, blocks);

  const int timer = must(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC));
  const itimerspec every_second{{1, 0}, {1, 0}};
  must(timerfd_settime(timer, 0, &every_second, nullptr));

  const int loop = must(epoll_create1(EPOLL_CLOEXEC));
  for (const int fd : {client.fd(), timer}) {
    epoll_event interest{EPOLLIN, {.fd = fd}};
    must(epoll_ctl(loop, EPOLL_CTL_ADD, fd, &interest));
  }

  while (checker.checked() < blocks) {
    epoll_event event{};
    if (must(epoll_wait(loop, &event, 1, -1)) != 1) continue;
    if (event.data.fd == client.fd()) {
      client.poll();  // Never blocks. The descriptor covers deadlines too, so the loop needs no timeout.
    } else {
      std::uint64_t ticks = 0;
      must(read(timer, &ticks, sizeof ticks));
      std::cerr << checker.checked() << " blocks so far\n";
    }
  }
  close(loop);
  close(timer);
  std::cout << "checked " << checker.checked() << " blocks\n";
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> args(argv + 1, argv + argc);
  if (args.size() == 2 && args[0] == "serve") {
    serve(args[1]);
  } else if (args.size() == 2 && args[0] == "check") {
    check(std::stoul(args[1]));
  } else {
    std::cerr << "usage: 05_block_store serve LISTEN | check BLOCKS\n";
    return 2;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
