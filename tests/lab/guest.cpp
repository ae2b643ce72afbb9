#include "lab/guest.hpp"

#include "base/error.hpp"
#include "base/settings.hpp"

namespace longarm::test {

InTheLab::InTheLab() {
  if (environment("LONGARM_LAB") != "1") throw std::runtime_error("run this through tests/lab/run");
}

unsigned kernel_objects(const LabDevice& device, const std::string& kind) {
  const std::string count = fmt::format("awk '$2 ~ /^{}/ && / pid / {{ ++n }} END {{ print n + 0 }}'", device.name);
  return static_cast<unsigned>(std::stoul(shell(fmt::format("rdma resource show {} | {}", kind, count))));
}

Program start_longarm(const std::string& arguments) {
  return Program({"sh", "-c", "exec longarm " + arguments}, "/dev/stderr");
}

Cable::Cable(std::string driver, bool second) : driver_(std::move(driver)) {
  // Each test has a network of its own, so that several can run at once.
  const auto* test = testing::UnitTest::GetInstance()->current_test_info();
  const auto* suite = testing::UnitTest::GetInstance()->current_test_suite();
  int network = 0;
  while (suite->GetTestInfo(network) != test) ++network;
  if (second) network += 100;
  near = {fmt::format("near{}", network), fmt::format("198.18.{}.1", network), 1000 + network};
  far = {fmt::format("far{}", network), fmt::format("198.18.{}.2", network), 2000 + network};
  // Both addresses are this host's, so each needs a route over the cable that is tried before the local ones.
  std::string steps = fmt::format("link add {} type veth peer name {}\n", near.name, far.name);
  for (const Plug* plug : {&near, &far}) {
    steps += fmt::format("address add {}/24 dev {}\nrule add pref 10 iif lo to {} lookup {}\n", plug->address,
                         plug->name, opposite(*plug).address, plug->routing_table);
  }
  shell("ip -batch - <<END\n" + steps + "END");
  for (const Plug* plug : {&near, &far}) bring_up(*plug);
  for (const Plug* plug : {&near, &far}) add_device(*plug);
}

void Cable::bring_up(const Plug& plug) const {
  shell(fmt::format("ip -batch - <<END\nlink set {0} up\nroute add {1} dev {0} src {2} table {3}\nEND", plug.name,
                    opposite(plug).address, plug.address, plug.routing_table));
}

Cable::~Cable() {
  try {
    shell(fmt::format("ip rule delete to {}; ip rule delete to {}; timeout 10 ip link delete {}", near.address,
                      far.address, near.name));
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
}

void Cable::add_device(const Plug& plug) const {
  shell(fmt::format("rdma link add {0} type {1} netdev {0}", plug.name, driver_));
}

void Cable::cut(bool broken) const {
  shell(fmt::format("for end in {} {}; do tc qdisc replace dev $end root netem loss {}%; done", near.name, far.name,
                    broken ? 100 : 0));
}

}  // namespace longarm::test
