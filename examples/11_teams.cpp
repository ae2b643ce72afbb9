// One server, shared between teams whose tokens have different rights.
//
//   11_teams

#include <iostream>
#include <longarm/longarm.hpp>

using namespace longarm;

int main() try {
  // Real secrets come from `longarm token`.
  NamedTokens tokens{{"inference", {.secrets = {"first"}, .read = {"llama/*"}, .call = {"whoami"}}}};
  Server server({.listen = {"127.0.0.1:0"}, .token = "admin", .tokens = tokens});
  server.handle("whoami", [](Call call) { call.reply(call.token()); });
  server.publish("llama/config", Region::create(1_KiB));
  server.publish("payroll", Region::create(1_KiB));
  server.start();

  tokens["inference"].secrets.emplace_back("second");
  server.set_tokens("admin", tokens);  // Both work until the first is taken out.

  const Connection node = Client({.token = "second"}).connect(server.addresses()[0]);
  for (const RegionInfo& region : node.list())
    std::cout << node.call("whoami").result << " sees " << region.name << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
