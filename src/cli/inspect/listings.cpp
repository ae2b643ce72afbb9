// The commands that ask one thing and print it.

#include <fcntl.h>

#include <longarm/client.hpp>
#include <longarm/replicas.hpp>

#include <longarm/service.hpp>
#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/data/output_file.hpp"
#include "cli/output/reports.hpp"
#include "cli/output/terminal.hpp"
#include "files/draft_file.hpp"

namespace longarm::cli {

void run_ls(const Arguments& arguments) {
  const ServerLocation location = ServerLocation::parse(arguments.target);
  const Client client(arguments.client_options());
  print(format_report(location.name.empty() ? connect_to_one(client, location.address).list()
                                            : Replicas(client, arguments.target).regions(),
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

  files::DraftFile file(arguments.output, 0600, files::random_draft_name());
  file.write(as_text(report));
  if (!file.commit_if_new())
    fail(Errc::access_denied, "{} exists and may be in use; remove it to make a new token", quote(arguments.output));
}

Connection connect_to_one(const Client& client, const std::string& address) {
  Connection connection = client.connect(address);
  if (const std::size_t count = Service(client, address).servers().size(); count > 1) {
    log(LogLevel::info, "using {}, one of the {} servers of {}", connection.info().peer, count, printable(address));
  }
  return connection;
}

}  // namespace longarm::cli
