#include "fabric/verbs/sysfs.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <fstream>

#include "base/host.hpp"
#include "base/text.hpp"

namespace longarm::fabric::verbs {
namespace {

std::string first_line(const std::filesystem::path& file) {
  std::string line;
  std::ifstream lines(file);
  std::getline(lines, line);
  return line;
}

}  // namespace

std::vector<std::string> Sysfs::devices() const { return names_in(devices_); }

bool Sysfs::has_connections(const std::string& device) const {
  const std::string type = first_line(devices_ / device / "node_type");
  return !type.ends_with("unspecified") && type.find("usNIC") == std::string::npos;
}

std::vector<std::string> Sysfs::interfaces_of(const std::string& device, unsigned port) const {
  std::vector<std::string> found;
  const auto add = [&](const std::string& name) {
    if (!name.empty() && std::find(found.begin(), found.end(), name) == found.end()) found.push_back(name);
  };
  const std::filesystem::path folder = devices_ / device;
  const std::filesystem::path gids = folder / "ports" / std::to_string(port) / "gid_attrs/ndevs";
  add(first_line(gids / "0"));
  // InfiniBand ports name none there, nor do RoCE ports that are down.
  for (const std::string& name : names_in(folder / "device/net")) {
    if (first_line(folder / "device/net" / name / "dev_port") == std::to_string(port - 1)) add(name);
  }
  add(first_line(folder / "parent"));
  // A container sees its own interface among the GIDs, and not the one below it.
  if (found.empty()) {
    for (const std::string& index : names_in(gids)) add(first_line(gids / index));
  }
  constexpr std::string_view above = "upper_";
  for (std::size_t next = 0; next < found.size(); ++next) {
    for (const std::string& link : names_in(interfaces_ / found[next])) {
      if (link.starts_with(above)) add(link.substr(above.size()));
    }
  }
  return found;
}

std::string Sysfs::describe_links() const {
  std::vector<std::string> links;
  for (const std::string& device : devices()) {
    if (!has_connections(device)) continue;
    const std::filesystem::path ports = devices_ / device / "ports";
    for (const std::string& port : names_in(ports)) {
      const std::vector<std::string> names = interfaces_of(device, static_cast<unsigned>(std::stoul(port)));
      const bool active = first_line(ports / port / "state").ends_with("ACTIVE");
      links.push_back(fmt::format("{}{}{}{}", device, names.empty() ? "" : " on ", fmt::join(names, " or "),
                                  active ? "" : " (down)"));
    }
  }
  return links.empty() ? "none" : printable(fmt::format("{}", fmt::join(links, ", ")));
}

}  // namespace longarm::fabric::verbs
