// put, get, and rm of a key.

#include <longarm/store.hpp>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/commands.hpp"
#include "cli/data/output_file.hpp"
#include "cli/output/reports.hpp"
#include "cli/output/terminal.hpp"
#include "files/input_file.hpp"

namespace longarm::cli {
namespace {

Store open_store(const Arguments& arguments) {
  if (arguments.key.empty() || arguments.key.size() > max_key_size) {
    fail(Errc::invalid_argument, "the key is {} bytes, but a key is 1 to {}", arguments.key.size(), max_key_size);
  }
  return {Client(arguments.client_options()), arguments.target, arguments.store_options()};
}

}  // namespace

void run_put(const Arguments& arguments) {
  files::InputFile input(arguments.input);
  const auto refuse = [&] {
    fail(Errc::too_large, "{} is longer than {}, the limit for a value", input.name(), format_size(max_value_size));
  };
  if (input.length().value_or(0) > max_value_size) refuse();
  const Store store = open_store(arguments);
  const files::InputFile::Contents value = input.read_all(max_value_size);
  if (value.bytes.size() > max_value_size) refuse();
  store.put(arguments.key, value.bytes, {arguments.ttl});
  if (arguments.json) print(as_json(ValueReport{value.bytes.size()}));
}

void run_erase(const Arguments& arguments) {
  if (arguments.recursive) fail(Errc::invalid_argument, "rm -r takes one name, and erases no keys");
  if (!open_store(arguments).erase(arguments.key)) {
    fail(Errc::not_found, "{} has no key {}", quote(arguments.target), quote(arguments.key));
  }
  print(format_report(RemoveReport{1, "key"}, arguments.json));
}

void run_get(const Arguments& arguments) {
  OutputFile output(arguments.output);
  const Store store = open_store(arguments);
  const std::optional<std::string> value = store.get(arguments.key);
  std::string left_out;
  for (const StoreServer& server : store.servers()) {
    if (!server.transport) left_out = "; it may be on a server that is left out: " + server.problem;
  }
  store.close();  // So that the server hears of the hit.
  if (!value) fail(Errc::not_found, "{} has no key {}{}", quote(arguments.target), quote(arguments.key), left_out);

  if (arguments.json && is_standard_output(arguments.output)) return print(as_json(ValueReport{value->size(), *value}));
  output.write(*value);
  output.commit();
  if (arguments.json) print(as_json(ValueReport{value->size()}));
}

}  // namespace longarm::cli
