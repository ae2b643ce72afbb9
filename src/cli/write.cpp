#include <deque>
#include <longarm/client.hpp>

#include "base/error.hpp"
#include "base/socket_address.hpp"
#include "base/text.hpp"
#include "base/transfer_window.hpp"
#include "cli/commands.hpp"
#include "cli/input_file.hpp"
#include "cli/piece_pool.hpp"
#include "cli/reports.hpp"
#include "cli/terminal.hpp"

namespace longarm::cli {
namespace {

class Upload {
 public:
  explicit Upload(const Arguments& arguments)
      : arguments_(arguments),
        location_(Location::parse(arguments.target)),
        input_(arguments.input),
        client_(arguments.client_options()),
        region_(client_.connect(location_.address).open(location_.region, {.wait = arguments.wait})),
        room_(region_.size() - std::min(arguments.offset, region_.size())),
        progress_(input_.length()) {}

  void run() {
    if (region_.info().access != Access::read_write) {
      fail(Errc::access_denied, "region {} is read-only; to write it, serve it with --writable",
           quote(location_.region));
    }
    if (arguments_.offset > region_.size() || input_.length().value_or(0) > room_) refuse_overrun();
    !input_.length() && room_ <= most_held ? send_whole() : stream();

    progress_.finish("wrote", format_transport(region_.transport(), region_.fallback_reason()));
    if (!arguments_.json) return;
    print(as_json(
        TransferReport{region_.transport(), region_.fallback_reason(), 1, progress_.bytes(), progress_.elapsed()}));
  }

 private:
  // Where there is no more room than this, a pipe is read to its end first, so that too much changes nothing.
  static constexpr std::uint64_t most_held = 16_MiB;

  void send_whole() {
    const InputFile::Contents contents = input_.read_all(room_);
    if (contents.bytes.size() > room_) refuse_overrun();
    region_.write(arguments_.offset, contents.bytes);
    progress_.add(contents.bytes.size());
  }

  struct PieceInFlight {
    Bytes memory;
    TimePoint started;
    Operation<void> write;
  };

  void stream() {
    PiecePool pool(client_, region_.transport(), input_.length().value_or(room_) / PiecePool::piece_size + 1);
    TransferWindow window(4 * PiecePool::piece_size);
    std::deque<PieceInFlight> in_flight;
    const auto finish_oldest = [&] {
      in_flight.front().write.wait();
      if (region_.transport() != Transport::local) window.note(PiecePool::piece_size, in_flight.front().started);
      pool.give_back(in_flight.front().memory);
      in_flight.pop_front();
    };
    const auto must_finish = [&] {
      // The client makes no progress while this thread waits for input.
      return pool.empty() || in_flight.size() * PiecePool::piece_size >= window.size() ||
             in_flight.front().write.done() || !input_.ready();
    };
    try {
      while (progress_.bytes() < room_) {
        while (!in_flight.empty() && must_finish()) finish_oldest();
        const Bytes memory = pool.take();
        const Bytes piece = fill(memory.first(std::min<std::uint64_t>(memory.size(), room_ - progress_.bytes())));
        if (piece.empty()) break;
        in_flight.push_back({memory, Clock::now(), region_.async_write(arguments_.offset + progress_.bytes(), piece)});
        progress_.add(piece.size());
        client_.poll();
      }
      while (!in_flight.empty()) finish_oldest();
      if (std::byte more{}; progress_.bytes() == room_ && input_.read({&more, 1}) > 0) refuse_overrun();
    } catch (const Error& error) {
      if (error.errc() != Errc::corrupt || progress_.bytes() == 0) throw;
      fail(Errc::corrupt, "{}; region {} has been written in part", error.what(), quote(location_.region));
    }
  }

  /// Waits for some input, and then takes all that is ready. Empty at the end.
  Bytes fill(Bytes memory) {
    std::size_t filled = 0;
    while (!input_ended_ && filled < memory.size() && (filled == 0 || input_.ready())) {
      const std::size_t count = input_.read(memory.subspan(filled));
      input_ended_ = count == 0;
      filled += count;
    }
    return memory.first(filled);
  }

  [[noreturn]] void refuse_overrun() const {
    fail(Errc::out_of_range, "{}{} at offset {} goes past the end of region {}, which has {}; {}", input_.name(),
         input_.length() ? " of " + counted(*input_.length(), "byte") : "", arguments_.offset, quote(location_.region),
         counted(region_.size(), "byte"),
         progress_.bytes() == 0 ? "nothing was written" : fmt::format("the first {} were written", progress_.bytes()));
  }

  const Arguments& arguments_;
  Location location_;
  InputFile input_;
  bool input_ended_ = false;  // A terminal tells of its end only once.
  Client client_;
  RemoteRegion region_;
  std::uint64_t room_;
  Progress progress_;
};

}  // namespace

void run_write(const Arguments& arguments) { Upload(arguments).run(); }

}  // namespace longarm::cli
