#include <longarm/replicas.hpp>

#include "base/error.hpp"
#include "base/socket_address.hpp"
#include "base/text.hpp"
#include "cli/background_writer.hpp"
#include "cli/commands.hpp"
#include "cli/output_file.hpp"
#include "cli/pieces.hpp"
#include "cli/reports.hpp"
#include "cli/terminal.hpp"

namespace longarm::cli {
namespace {

class Download {
 public:
  explicit Download(const Arguments& arguments)
      : arguments_(arguments),
        location_(Location::parse(arguments.target)),
        client_(arguments.client_options()),
        source_(client_, arguments.target, {.wait = arguments.wait}),
        pieces_(make_pieces()) {}

  void run() { source_.regions()[0].name == location_.region ? fetch_region() : fetch_folder(); }

 private:
  // Small pieces are still in the cache when they are written. Large ones can be spread over replicas.
  [[nodiscard]] Pieces make_pieces() const {
    const bool spread = location_.address.starts_with('@') && source_.transport() != Transport::local;
    return {client_, source_.transport(), spread ? 4U : 8U, spread ? 8_MiB : 1_MiB};
  }

  void fetch_region() {
    const RegionInfo& region = source_.regions()[0];
    const std::uint64_t offset = arguments_.offset;
    const std::uint64_t length = arguments_.length.value_or(region.size - std::min(offset, region.size));
    if (offset > region.size || length > region.size - offset) {
      fail(Errc::out_of_range, "{} at offset {} go past the end of region {}, which has {}; lower --offset or --length",
           counted(length, "byte"), offset, quote(region.name), counted(region.size, "byte"));
    }
    OutputFile file(arguments_.output);
    Progress progress(length, !is_standard_output(arguments_.output) || isatty(STDOUT_FILENO) == 0);
    copy(region, offset, length, file, progress);
    finish(progress);
  }

  void fetch_folder() {
    const std::string folder = location_.region + (location_.region.ends_with('/') ? "" : "/");
    if (is_standard_output(arguments_.output) || arguments_.offset != 0 || arguments_.length) {
      fail(Errc::invalid_argument, "{} is a folder of {}; fetch it with -o DIR, and with no --offset or --length",
           quote(folder), counted(source_.regions().size(), "region"));
    }
    std::uint64_t total = 0;
    for (const RegionInfo& region : source_.regions()) {
      if (!region.name.starts_with(folder) || !stays_inside(region.name.substr(folder.size()))) {
        fail(Errc::access_denied, "region {} is not a path inside {}, so nothing was fetched; read regions one by one",
             quote(region.name), quote(arguments_.output));
      }
      total += region.size;
    }
    Progress progress(total);
    for (const RegionInfo& region : source_.regions()) {
      OutputFile file(arguments_.output, region.name.substr(folder.size()));
      copy(region, 0, region.size, file, progress);
    }
    finish(progress);
  }

  void copy(const RegionInfo& region, std::uint64_t offset, std::uint64_t length, OutputFile& file,
            Progress& progress) const {
    if (length > pieces_.size()) {
      stream(region, offset, length, file, progress);
    } else {  // There is nothing to overlap, and a folder may hold thousands like it.
      const Bytes piece = pieces_.at(0, length);
      source_.read(region, offset, piece);
      file.write(piece);
      progress.add(length);
    }
    file.commit();
  }

  void stream(const RegionInfo& region, std::uint64_t offset, std::uint64_t length, const OutputFile& file,
              Progress& progress) const {
    BackgroundWriter writer(file);
    for (std::uint64_t turn = 0, done = 0; done < length; ++turn) {
      writer.wait_for_room(pieces_.count());
      const Bytes piece = pieces_.at(turn, length - done);
      source_.read(region, offset + done, piece);
      writer.add(piece);
      done += piece.size();
      progress.add(piece.size());
    }
    writer.finish();
  }

  void finish(Progress& progress) const {
    progress.finish("read", format_transport(source_.transport(), source_.fallback_reason()));
    if (!arguments_.json) return;
    print(as_json(TransferReport{source_.transport(), source_.fallback_reason(), source_.regions().size(),
                                 progress.bytes(), progress.elapsed()}));
  }

  const Arguments& arguments_;
  Location location_;
  Client client_;
  Replicas source_;
  Pieces pieces_;
};

}  // namespace

void run_read(const Arguments& arguments) {
  if (arguments.json && is_standard_output(arguments.output)) {
    fail(Errc::invalid_argument, "--json prints a summary where the data would go; add -o FILE");
  }
  Download(arguments).run();
}

}  // namespace longarm::cli
