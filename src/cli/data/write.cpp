#include <deque>
#include <longarm/client.hpp>

#include "base/error.hpp"
#include "base/socket_address.hpp"
#include "base/text.hpp"
#include "base/transfer_window.hpp"
#include "cli/commands.hpp"
#include "cli/output/reports.hpp"
#include "cli/output/terminal.hpp"
#include "files/folder_walk.hpp"
#include "files/input_file.hpp"
#include "files/piece_pool.hpp"

namespace longarm::cli {
namespace {

void check_writable(const std::string& region, Access access) {
  if (access == Access::read_write) return;
  fail(Errc::access_denied,
       "region {} is read-only; to write it, serve it with --writable, and use a token that may write it",
       quote(region));
}

/// One input into one region.
class Upload {
 public:
  Upload(const Client& client, RemoteRegion region, std::uint64_t offset, files::InputFile& input, Progress& progress)
      : client_(client),
        region_(std::move(region)),
        name_(region_.info().name),
        offset_(offset),
        room_(region_.size() - std::min(offset, region_.size())),
        input_(input),
        progress_(progress) {}

  void run(files::PiecePool& pool) {
    check_writable(name_, region_.info().access);
    if (offset_ > region_.size() || input_.length().value_or(0) > room_) refuse_overrun();
    !input_.length() && room_ <= most_held ? send_whole() : stream(pool);
  }

 private:
  // Where there is no more room than this, a pipe is read to its end first, so that too much changes nothing.
  static constexpr std::uint64_t most_held = 16_MiB;

  void send_whole() {
    const files::InputFile::Contents contents = input_.read_all(room_);
    if (contents.bytes.size() > room_) refuse_overrun();
    region_.write(offset_, contents.bytes);
    progress_.add(contents.bytes.size());
  }

  struct PieceInFlight {
    Bytes memory;
    TimePoint started;
    Operation<void> write;
  };

  void stream(files::PiecePool& pool) {
    TransferWindow window(4 * files::PiecePool::piece_size);
    std::deque<PieceInFlight> in_flight;
    const auto finish_oldest = [&] {
      in_flight.front().write.wait();
      if (region_.transport() != Transport::local) window.note(files::PiecePool::piece_size, in_flight.front().started);
      pool.give_back(in_flight.front().memory);
      in_flight.pop_front();
    };
    const auto must_finish = [&] {
      // The client makes no progress while this thread waits for input.
      return pool.empty() || in_flight.size() * files::PiecePool::piece_size >= window.size() ||
             in_flight.front().write.done() || !input_.ready();
    };
    try {
      while (sent_ < room_) {
        while (!in_flight.empty() && must_finish()) finish_oldest();
        const Bytes memory = pool.take();
        const Bytes piece = fill(memory.first(std::min<std::uint64_t>(memory.size(), room_ - sent_)));
        if (piece.empty()) {
          pool.give_back(memory);
          break;
        }
        in_flight.push_back({memory, Clock::now(), region_.async_write(offset_ + sent_, piece)});
        sent_ += piece.size();
        progress_.add(piece.size());
        client_.poll();
      }
      while (!in_flight.empty()) finish_oldest();
      if (std::byte more{}; sent_ == room_ && input_.read({&more, 1}) > 0) refuse_overrun();
    } catch (const Error& error) {
      if (error.errc() != Errc::corrupt || sent_ == 0) throw;
      fail(Errc::corrupt, "{}; region {} has been written in part", error.what(), quote(name_));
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
         input_.length() ? " of " + counted(*input_.length(), "byte") : "", offset_, quote(name_),
         counted(region_.size(), "byte"),
         sent_ == 0 ? "nothing was written" : fmt::format("the first {} were written", sent_));
  }

  const Client& client_;
  RemoteRegion region_;
  std::string name_;
  std::uint64_t offset_;
  std::uint64_t room_;
  files::InputFile& input_;
  bool input_ended_ = false;  // A terminal tells of its end only once.
  std::uint64_t sent_ = 0;
  Progress& progress_;
};

void report_written(const RemoteRegion& first, std::size_t regions, Progress& progress, bool json) {
  progress.finish("wrote", format_transport(first.transport(), first.fallback_reason()));
  if (json)
    print(as_json(
        TransferReport{first.transport(), first.fallback_reason(), regions, progress.bytes(), progress.elapsed()}));
}

void write_one(const Arguments& arguments, const Location& location) {
  files::InputFile input(arguments.input);
  const Client client(arguments.client_options());
  const RemoteRegion region = connect_to_one(client, location.address).open(location.region, {.wait = arguments.wait});
  Progress progress(input.length());
  files::PiecePool pool(client, region.transport(),
                        input.length().value_or(region.size()) / files::PiecePool::piece_size + 1);
  Upload(client, region, arguments.offset, input, progress).run(pool);
  report_written(region, 1, progress, arguments.json);
}

/// Every file is checked against its region before any is written.
void write_folder(const Arguments& arguments, const Location& location) {
  if (arguments.offset != 0) fail(Errc::invalid_argument, "{} is a folder; leave out --offset", quote(arguments.input));
  const std::string name = location.region.substr(0, location.region.size() - (location.region.ends_with('/') ? 1 : 0));
  const Client client(arguments.client_options());
  const Folder folder = connect_to_one(client, location.address).open_folder(name, {.wait = arguments.wait});
  std::map<std::string, RegionInfo> regions;
  for (const RegionInfo& region : folder.regions()) regions[name + "/" + region.name] = region;

  std::map<std::string, std::string> paths;
  std::uint64_t total = 0;
  files::walk_folder(
      arguments.input, name, false, [&](const std::string& path, const std::string& region, const struct stat& file) {
        const auto size = static_cast<std::uint64_t>(file.st_size);
        if (!regions.contains(region))
          fail(Errc::not_found, "there is no region {} for {}, so nothing was written", quote(region), quote(path));
        check_writable(region, regions[region].access);
        if (size > regions[region].size) {
          fail(Errc::out_of_range, "{} has {}, but region {} has {}, so nothing was written", quote(path),
               counted(size, "byte"), quote(region), regions[region].size);
        }
        paths[region.substr(name.size() + 1)] = path;
        total += size;
      });
  if (paths.empty()) fail(Errc::not_found, "folder {} has no files to write", quote(arguments.input));

  const RemoteRegion first = folder.open(paths.begin()->first);
  Progress progress(total);
  files::PiecePool pool(client, first.transport(), total / files::PiecePool::piece_size + 1);
  for (const auto& [member, path] : paths) {
    files::InputFile input(path);
    Upload(client, folder.open(member), 0, input, progress).run(pool);
  }
  report_written(first, paths.size(), progress, arguments.json);
}

}  // namespace

void run_write(const Arguments& arguments) {
  const Location location = Location::parse(arguments.target);
  std::error_code then_it_is_no_folder;
  const bool is_folder = arguments.input != "-" && std::filesystem::is_directory(arguments.input, then_it_is_no_folder);
  is_folder ? write_folder(arguments, location) : write_one(arguments, location);
}

}  // namespace longarm::cli
