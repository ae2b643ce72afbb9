#include <unistd.h>

#include <longarm/replicas.hpp>

#include "base/error.hpp"
#include "base/socket_address.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/data/output_file.hpp"
#include "cli/output/reports.hpp"
#include "cli/output/terminal.hpp"
#include "cli/process.hpp"
#include "files/download.hpp"
#include "files/mirror.hpp"

namespace longarm::cli {
namespace {

class ReadCommand {
 public:
  explicit ReadCommand(const Arguments& arguments)
      : arguments_(arguments),
        location_(Location::parse(arguments.target)),
        source_(std::make_shared<replica::ReplicaReader>(
            replica::find_contents(Client(arguments.client_options()), arguments.target, {.wait = arguments.wait})
                .wait())) {}

  void run() { source_->regions()[0].name == location_.region ? fetch_region() : fetch_folder(); }

 private:
  void fetch_region() {
    const RegionInfo& region = source_->regions()[0];
    const std::uint64_t offset = arguments_.offset;
    const std::uint64_t length = arguments_.length.value_or(region.size - std::min(offset, region.size));
    if (offset > region.size || length > region.size - offset) {
      fail(Errc::out_of_range, "{} at offset {} go past the end of region {}, which has {}; lower --offset or --length",
           counted(length, "byte"), offset, quote(region.name), counted(region.size, "byte"));
    }
    OutputFile file(arguments_.output, region.executable && length == region.size);
    Progress progress(length, !is_standard_output(arguments_.output) || isatty(STDOUT_FILENO) == 0);
    const files::Download::Events events{.write = [&](std::size_t, ConstBytes bytes, bool) { file.write(bytes); },
                                         .progress = [&](std::uint64_t bytes) { progress.add(bytes); }};
    files::Download(*source_, {{offset, length}}, events).run();
    file.commit();
    finish(progress);
  }

  void fetch_folder() {
    const std::string prefix = location_.region + (location_.region.ends_with('/') ? "" : "/");
    if (is_standard_output(arguments_.output) || arguments_.offset != 0 || arguments_.length) {
      fail(Errc::invalid_argument, "{} is a folder of {}; fetch it with -o DIR, and with no --offset or --length",
           quote(prefix), counted(source_->regions().size(), "region"));
    }
    std::optional<Progress> bar;
    const auto show = [&](std::uint64_t fetched, std::uint64_t total) {
      DeferredSignals::check();
      show_progress(bar, fetched, total);
    };
    {
      const DeferredSignals signals;  // So that it can remove what it has made.
      files::Mirror(arguments_.output, files::Mirror::Mode::fetch_all, {show}).update(*source_);
    }
    finish(bar ? *bar : bar.emplace(0, false));
  }

  void finish(Progress& progress) const {
    const RemoteRegion& first = *source_->contents().origin.first;
    progress.finish("read", format_transport(first.transport(), first.fallback_reason()));
    if (!arguments_.json) return;
    print(as_json(TransferReport{first.transport(), first.fallback_reason(), source_->regions().size(),
                                 progress.bytes(), progress.elapsed()}));
  }

  const Arguments& arguments_;
  Location location_;
  std::shared_ptr<replica::ReplicaReader> source_;
};

}  // namespace

void run_read(const Arguments& arguments) {
  if (arguments.json && is_standard_output(arguments.output)) {
    fail(Errc::invalid_argument, "--json prints a summary where the data would go; add -o FILE");
  }
  ReadCommand(arguments).run();
}

}  // namespace longarm::cli
