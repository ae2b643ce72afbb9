#include <longarm/client.hpp>

#include "base/error.hpp"
#include "base/host.hpp"
#include "base/units.hpp"
#include "cli/commands.hpp"
#include "cli/data/output_file.hpp"
#include "cli/output/reports.hpp"
#include "cli/output/terminal.hpp"
#include "cli/process.hpp"
#include "files/input_file.hpp"

namespace longarm::cli {
namespace {

// Memory that isn't touched costs nothing on tcp, but a device pins all that a call offers.
std::uint64_t default_output_space(const ConnectionInfo& connection, std::uint64_t input_size) {
  const std::uint64_t most = std::min(connection.max_payload, std::max(ServerOptions().max_payload, input_size));
  if (connection.transport != Transport::rdma) return most;
  return std::min(most, std::max(spare_locked_memory() / 4, input_size));
}

}  // namespace

void run_call(const Arguments& arguments) {
  std::optional<files::InputFile> input;
  if (!arguments.input.empty() || isatty(STDIN_FILENO) == 0) input.emplace(arguments.input);
  OutputFile output(arguments.output);  // First, since a call can't be taken back.

  const Connection server = connect_to_one(Client(arguments.client_options()), arguments.target);
  const std::uint64_t limit = server.info().max_payload;
  const bool may_fit = input && input->length().value_or(0) <= limit;
  const files::InputFile::Contents payload = may_fit ? input->read_all(limit) : files::InputFile::Contents();
  if (input && (!may_fit || payload.bytes.size() > limit)) {
    fail(Errc::too_large, "{} is longer than the {} that {} takes in a call; send less, or raise its --max-payload",
         input->name(), format_size(limit), arguments.target);
  }

  const Mapping space =
      Mapping::anonymous(arguments.max_output.value_or(default_output_space(server.info(), payload.bytes.size())));
  const Reply reply =
      server.call(arguments.method, arguments.call_args, {.input = payload.bytes, .output = space.bytes()});
  if (arguments.json) {
    output.write(as_json(reply));
  } else {
    if (!reply.result.empty()) say("result: " + reply.result);
    output.write(reply.output);
  }
  output.commit();
}

}  // namespace longarm::cli
