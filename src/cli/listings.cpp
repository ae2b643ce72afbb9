// The commands that ask one thing and print it.

#include <fcntl.h>

#include <longarm/client.hpp>
#include <longarm/replicas.hpp>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/output_file.hpp"
#include "cli/reports.hpp"
#include "cli/terminal.hpp"

namespace longarm::cli {

void run_ls(const Arguments& arguments) {
  const ServerLocation location = ServerLocation::parse(arguments.target);
  const Client client(arguments.client_options());
  print(format_report(
      location.name.empty() ? client.connect(location.address).list() : Replicas(client, arguments.target).regions(),
      arguments.json));
}

void run_services(const Arguments& arguments) {
  const ServerLocation location = ServerLocation::parse(arguments.target);
  if (!location.name.empty()) {
    fail(Errc::invalid_argument, "{} is not the start of a service's name, which has no slash",
         quote(arguments.target));
  }
  const std::string prefix = location.address.substr(location.address.starts_with('@') ? 1 : 0);
  const Client client(arguments.client_options());
  print(format_report(client.services(prefix, {.wait_for = arguments.wait_for}), arguments.json));
}

void run_token(const Arguments& arguments) {
  TokenReport report;
  while (report.token.size() < 64) report.token += format_id(random_id());
  if (is_standard_output(arguments.output)) return print(format_report(report, arguments.json));

  const std::string name = quote(arguments.output);
  const Descriptor file(::open(arguments.output.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (const int reason = errno; !file) {
    if (reason == EEXIST) fail(Errc::access_denied, "{} exists and may be in use; remove it to make a new token", name);
    throw errno_error("write " + name, reason);
  }
  write_all(file.get(), as_text(report), name);
}

}  // namespace longarm::cli
