#include "registry/etcd.hpp"

#include <nlohmann/json.hpp>

#include "base/base64.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "registry/entry.hpp"
#include "registry/etcd_gateway.hpp"
#include "registry/renewer.hpp"

namespace longarm::registry {
namespace {

// The gateway writes bytes in base64 and 64-bit numbers as strings, and leaves out whatever is zero or empty.
using Json = nlohmann::json;

/// The first key after all that start with `prefix`, which holds a byte other than 0xff.
std::string key_after(std::string prefix) {
  while (prefix.back() == '\xff') prefix.pop_back();
  prefix.back() = static_cast<char>(static_cast<unsigned char>(prefix.back()) + 1);
  return prefix;
}

/// Sends a request, and gives the answer to `interpret`, which throws if it can't make sense of it.
template <class Interpret>
auto ask(EtcdGateway& gateway, const std::string& path, const Json& request, Interpret interpret) {
  const std::string answer = gateway.post(path, request.dump());
  try {
    const Json fields = Json::parse(answer);
    const Json& result = fields.contains("result") ? fields.at("result") : fields;  // Streams wrap their messages.
    if (!result.contains("header")) throw std::invalid_argument("no header");
    return interpret(result);
  } catch (const Error&) {
    throw;
  } catch (const std::exception&) {
    fail(Errc::registry, "registry {} answered {} with {}; it must be etcd 3.4 or later", gateway.url().shown, path,
         quote(std::string_view(answer).substr(0, 200)));
  }
}

/// One field of the answer; empty if it was left out.
std::string ask_for(const char* field, EtcdGateway& gateway, const std::string& path, const Json& request) {
  return ask(gateway, path, request, [&](const Json& answer) { return answer.value(field, std::string()); });
}

class EtcdAnnouncement final : public Announcement {
 public:
  EtcdAnnouncement(std::shared_ptr<EtcdGateway> gateway, const ServiceInfo& service)
      : gateway_(std::move(gateway)),
        key_(to_base64(gateway_->url().key_prefix + entry_key(service))),
        value_(to_base64(encode_entry({service}))) {
    try {
      renew();
    } catch (const Error& error) {
      log(LogLevel::warning, "service {} is not registered yet: {}", service.name, error.what());
    }
    renewer_.emplace(service.name, [this] { renew(); });
  }

  ~EtcdAnnouncement() override {
    renewer_.reset();
    if (!reachable_) return;  // The lease runs out by itself, and stopping shouldn't wait for a registry that is down.
    try {
      gateway_->post("/v3/lease/revoke", Json{{"ID", lease_}}.dump());
    } catch (const std::exception& error) {
      log(LogLevel::warning, "leaving a registry entry to expire: {}", error.what());
    }
  }

 private:
  void renew() {
    reachable_ = false;
    const bool leased = !lease_.empty() && !ask_for("TTL", *gateway_, "/v3/lease/keepalive", {{"ID", lease_}}).empty();
    if (!leased) lease_ = ask_for("ID", *gateway_, "/v3/lease/grant", {{"TTL", lease_time.count()}});
    if (!leased || !stored())
      gateway_->post("/v3/kv/put", Json{{"key", key_}, {"value", value_}, {"lease", lease_}}.dump());
    reachable_ = true;
  }

  // Not with `keys_only`: etcd 3.7 then leaves the lease out.
  bool stored() {
    return ask(*gateway_, "/v3/kv/range", {{"key", key_}, {"serializable", true}}, [&](const Json& answer) {
      return answer.contains("kvs") && answer.at("kvs").at(0).value("lease", std::string()) == lease_;
    });
  }

  std::shared_ptr<EtcdGateway> gateway_;
  std::string key_;
  std::string value_;
  std::string lease_;
  bool reachable_ = false;
  std::optional<Renewer> renewer_;
};

class EtcdRegistry final : public Registry {
 public:
  explicit EtcdRegistry(EtcdUrl url) : gateway_(std::make_shared<EtcdGateway>(std::move(url))) {}

  [[nodiscard]] std::string location() const override { return gateway_->url().shown; }

  std::vector<ServiceInfo> list(std::string_view prefix) override {
    const std::string first = gateway_->url().key_prefix + std::string(prefix);
    const Json request{{"key", to_base64(first)}, {"range_end", to_base64(key_after(first))}, {"limit", max_listed}};
    return in_join_order(
        ask(*gateway_, "/v3/kv/range", request, [&](const Json& answer) { return entries_in(answer, prefix); }));
  }

  std::unique_ptr<Announcement> announce(const ServiceInfo& service) override {
    check_service_name(service.name);
    warn_of_loopback(service, location());
    return std::make_unique<EtcdAnnouncement>(gateway_, service);
  }

 private:
  [[nodiscard]] std::vector<Entry> entries_in(const Json& answer, std::string_view prefix) const {
    if (answer.value("more", false)) {
      fail(Errc::registry, "more than {} entries match in registry {}; give a longer prefix", max_listed, location());
    }
    std::vector<Entry> entries;
    if (!answer.contains("kvs")) return entries;
    for (const Json& pair : answer.at("kvs")) {
      const std::string key = from_base64(pair.at("key").get<std::string>()).substr(gateway_->url().key_prefix.size());
      auto entry = decode_entry(key, from_base64(pair.value("value", std::string())));
      if (!entry || !entry->service.name.starts_with(prefix)) continue;
      entry->joined = std::stoull(pair.at("create_revision").get<std::string>());
      entries.push_back(std::move(*entry));
    }
    return entries;
  }

  std::shared_ptr<EtcdGateway> gateway_;
};

}  // namespace

std::shared_ptr<Registry> open_etcd(EtcdUrl url) { return std::make_shared<EtcdRegistry>(std::move(url)); }

}  // namespace longarm::registry
