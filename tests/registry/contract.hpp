#pragma once
// What every registry must do.

#include "registry/announcement.hpp"
#include "registry/stage.hpp"

namespace longarm::stage {

using Ids = std::vector<std::uint64_t>;

inline ServiceInfo entry(std::string name, std::uint64_t id) { return {std::move(name), id, {"127.0.0.1:7471"}}; }

inline std::unique_ptr<registry::Announcement> announce(const std::shared_ptr<registry::Registry>& registry,
                                                        const ServiceInfo& service) {
  auto announcement = std::make_unique<registry::Announcement>(registry);
  announcement->start(service);
  return announcement;
}

inline Ids ids_in(registry::Registry& registry, std::string_view prefix = {}, bool certain = false) {
  Ids ids;
  for (const ServiceInfo& service : registry.list(prefix, certain)) ids.push_back(service.server_id);
  return ids;
}

inline std::unique_ptr<registry::Announcement> announce(const ClientOptions& options, const ServiceInfo& service) {
  auto announcement = std::make_unique<registry::Announcement>(registry::open(options.registry));
  announcement->set_client_options(options);
  announcement->start(service);
  return announcement;
}

inline Ids ids_in(const Client& client, std::string_view prefix = {}, const ServiceOptions& options = {}) {
  Ids ids;
  for (const ServiceInfo& service : client.services(prefix, options)) ids.push_back(service.server_id);
  return ids;
}

inline void expect_a_working_registry(const std::string& location, const std::string& token = {}) {
  const ClientOptions options{.token = token, .registry = location};
  const Client reader(options);
  EXPECT_EQ(ids_in(reader), Ids{});

  const ServiceInfo odd{"wörk\"er.<2>", ~std::uint64_t{0}, {"[::1]:1", "node1:2"}};
  std::vector<std::unique_ptr<registry::Announcement>> held;
  for (const ServiceInfo& service : {entry("b", 9), entry("b", 3), entry("a", 5), entry("b", 7), entry("ba", 1), odd}) {
    held.push_back(announce(options, service));
  }
  EXPECT_EQ(ids_in(reader), (Ids{5, 9, 3, 7, 1, odd.server_id})) << "by name, then in the order of joining";
  EXPECT_EQ(ids_in(reader, "b"), (Ids{9, 3, 7, 1}));
  EXPECT_EQ(ids_in(reader, "b", {.exact = true}), (Ids{9, 3, 7}));
  for (const char* prefix : {"c", "b@", "../", "\xff"}) EXPECT_EQ(ids_in(reader, prefix), Ids{}) << prefix;
  const ServiceInfo found = reader.services("wö").at(0);
  EXPECT_EQ(found, odd);

  Operation<std::vector<ServiceInfo>> change = reader.async_services("wö", {.certain = true, .other_than = {{odd}}});
  EXPECT_FALSE(change.wait_for(100ms));
  held.back()->set_label("zone", "süd");
  EXPECT_EQ(change.wait().at(0).labels.at("zone"), "süd");
  held.back()->set_label("zone", "nord");
  held.back()->flush();
  EXPECT_EQ(reader.services("wö").at(0).labels.at("zone"), "nord");
  EXPECT_EQ(held.back()->lease().term, 1U);
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { held.back()->set_label("zone", "a\nb"); }));
  EXPECT_TRUE(fails(Errc::too_large, [&] { held.back()->set_label("zone", std::string(9000, 'x')); }));

  held.erase(held.begin());
  EXPECT_EQ(ids_in(reader, "b"), (Ids{3, 7, 1})) << "withdrawn at once";
}

}  // namespace longarm::stage
