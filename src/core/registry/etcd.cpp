#include "registry/etcd.hpp"

#include <nlohmann/json.hpp>

#include "base/base64.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "registry/entry.hpp"
#include "registry/etcd_gateway.hpp"
#include "registry/lease.hpp"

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

class EtcdWriter final : public EntryWriter {
 public:
  EtcdWriter(std::shared_ptr<EtcdGateway> gateway, const ServiceInfo& service)
      : gateway_(std::move(gateway)), key_(to_base64(gateway_->url().key_prefix + entry_key(service))) {}

  ~EtcdWriter() override {
    if (!reachable_) return;  // The lease runs out by itself, and stopping shouldn't wait for a registry that is down.
    try {
      gateway_->post("/v3/lease/revoke", Json{{"ID", lease_}}.dump());
    } catch (const std::exception& error) {
      log(LogLevel::warning, "leaving a registry entry to expire: {}", error.what());
    }
  }

  // A lease that etcd still has is kept, so that a late put can't tie the key to one that nobody renews.
  void create(const ServiceInfo& entry) override {
    reachable_ = false;
    if (!keep_lease()) lease_ = ask_for("ID", *gateway_, "/v3/lease/grant", {{"TTL", lease_time.count()}});
    put(to_base64(encode_entry({entry})));
    reachable_ = true;
  }

  bool renew(const ServiceInfo& entry) override {
    reachable_ = false;
    const std::string stored = keep_lease() ? stored_value() : "";
    if (const std::string value = to_base64(encode_entry({entry})); !stored.empty() && stored != value) put(value);
    reachable_ = true;
    return !stored.empty();
  }

 private:
  bool keep_lease() {
    return !lease_.empty() && !ask_for("TTL", *gateway_, "/v3/lease/keepalive", {{"ID", lease_}}).empty();
  }

  void put(const std::string& value) {
    gateway_->post("/v3/kv/put", Json{{"key", key_}, {"value", value}, {"lease", lease_}}.dump());
  }

  /// Empty unless the key is there, under this lease.
  std::string stored_value() {
    return ask(*gateway_, "/v3/kv/range", {{"key", key_}}, [&](const Json& answer) {
      const bool is_ours = answer.contains("kvs") && answer.at("kvs").at(0).value("lease", std::string()) == lease_;
      return is_ours ? answer.at("kvs").at(0).value("value", std::string()) : std::string();
    });
  }

  std::shared_ptr<EtcdGateway> gateway_;
  std::string key_;
  std::string lease_;
  bool reachable_ = false;
};

class EtcdRegistry final : public Registry {
 public:
  explicit EtcdRegistry(EtcdUrl url) : gateway_(std::make_shared<EtcdGateway>(std::move(url))) {}

  [[nodiscard]] std::string location() const override { return gateway_->url().shown; }

  std::vector<ServiceInfo> list(std::string_view prefix, bool /*certain*/) override {
    const std::string first = gateway_->url().key_prefix + std::string(prefix);
    const Json request{{"key", to_base64(first)}, {"range_end", to_base64(key_after(first))}, {"limit", max_listed}};
    return in_join_order(
        ask(*gateway_, "/v3/kv/range", request, [&](const Json& answer) { return entries_in(answer, prefix); }));
  }

  std::unique_ptr<EntryWriter> writer_for(const ServiceInfo& service) override {
    warn_of_loopback(service, location());
    return std::make_unique<EtcdWriter>(gateway_, service);
  }

  [[nodiscard]] bool may_be_down() const override { return true; }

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
