#include <longarm/client.hpp>

#include "base/error.hpp"
#include "base/socket_address.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/input_file.hpp"
#include "cli/pieces.hpp"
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

  void stream() {
    const Pieces pieces(client_, region_.transport(), 4, 1_MiB);
    std::vector<std::optional<Operation<void>>> writes(pieces.count());
    const auto finish = [](std::optional<Operation<void>>& write) {
      if (write) std::exchange(write, std::nullopt)->wait();
    };
    for (std::uint64_t turn = 0; progress_.bytes() < room_; ++turn) {
      // The client makes no progress while this thread waits for input.
      if (!input_.ready()) std::for_each(writes.begin(), writes.end(), finish);
      auto& write = writes[turn % writes.size()];
      finish(write);
      const Bytes piece = pieces.at(turn, room_ - progress_.bytes());
      const std::size_t length = input_.read(piece);
      if (length == 0) break;
      write = region_.async_write(arguments_.offset + progress_.bytes(), piece.first(length));
      progress_.add(length);
      client_.poll();
    }
    std::for_each(writes.begin(), writes.end(), finish);
    if (progress_.bytes() == room_ && input_.read(pieces.at(0, 1)) > 0) refuse_overrun();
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
  Client client_;
  RemoteRegion region_;
  std::uint64_t room_;
  Progress progress_;
};

}  // namespace

void run_write(const Arguments& arguments) { Upload(arguments).run(); }

}  // namespace longarm::cli
