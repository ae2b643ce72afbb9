#include "server/rights/policy.hpp"

#include "base/error.hpp"
#include "base/settings.hpp"
#include "base/text.hpp"
#include "wire/messages.hpp"

namespace longarm::detail {
namespace {

/// Each request to connect is tried against all of them.
constexpr std::size_t most_secrets = 256;

}  // namespace

void Patterns::add(std::string_view pattern) {
  check_pattern(pattern);
  given_.emplace_back(pattern);
  if (pattern.ends_with('*')) {
    starts_.emplace_back(pattern.substr(0, pattern.size() - 1));
    return;
  }
  if (pattern.ends_with('/')) pattern.remove_suffix(1);
  starts_.push_back(names_.emplace_back(pattern) + '/');
}

bool Patterns::match(std::string_view name) const { return cover(name) || spell_out(name); }

bool Patterns::spell_out(std::string_view name) const { return std::ranges::find(names_, name) != names_.end(); }

bool Patterns::cover(std::string_view start) const {
  if (std::ranges::any_of(starts_, [&](const std::string& own) { return start.starts_with(own); })) return true;
  for (std::size_t at = start.find('@'); at != std::string_view::npos; at = start.find('@', at + 1)) {
    const std::size_t end = start.find_first_not_of("0123456789", at + 1);
    if (end == at + 1 || end == std::string_view::npos || start[end] != '/') continue;
    return cover(std::string(start.substr(0, at)).append(start.substr(end)));
  }
  return false;
}

bool Patterns::reach_into(std::string_view start) const {
  return cover(start) || std::ranges::any_of(starts_, [&](const std::string& own) { return own.starts_with(start); });
}

std::string Patterns::text() const { return name_some(given_); }

std::optional<Access> Tenant::access_to(std::string_view region) const {
  if (has_every_right() || write.match(region)) return Access::read_write;
  return read.match(region) ? std::optional(Access::read) : std::nullopt;
}

std::optional<Access> Tenant::access_to_any(const std::vector<std::string>& regions) const {
  std::optional<Access> most = has_every_right() ? std::optional(Access::read_write) : std::nullopt;
  for (const std::string& region : regions) most = std::max(most, access_to(region));
  return most;
}

// Any token may take Longarm's own names, under which those that copy the same contents find each other.
void Tenant::check_may_register(std::string_view service) const {
  if (has_every_right() || register_as.match(service) || service.starts_with(wire::reserved_prefix)) return;
  fail(Errc::access_denied, "token {} may not register as {}; its `register` patterns are {}", quote(name),
       quote(service.substr(0, 128)), register_as.text());
}

Policy::Policy(const std::string& token, const NamedTokens& tokens) : own_token_(token) {
  if (!token.empty() || tokens.empty()) add({}, token.empty() ? std::vector<std::string>() : std::vector{token});
  std::size_t secrets = token.empty() ? 0 : 1;
  for (const auto& [name, given] : tokens) {
    check_token_name(name);
    try {
      if (given.secrets.empty()) fail(Errc::invalid_argument, "it has no secret");
      secrets += given.secrets.size();
      if (secrets > most_secrets) fail(Errc::invalid_argument, "a server takes {} secrets in all", most_secrets);
      Tenant tenant;
      tenant.name = name;
      for (const std::string& pattern : given.read) tenant.read.add(pattern);
      for (const std::string& pattern : given.write) tenant.read.add(pattern);
      for (const std::string& pattern : given.write) tenant.write.add(pattern);
      for (const std::string& pattern : given.call) tenant.call.add(pattern);
      for (const std::string& pattern : given.register_as) tenant.register_as.add(pattern);
      add(std::move(tenant), given.secrets);
    } catch (const Error& error) {
      fail(error.errc(), "token {}: {}", quote(name), error.what());
    }
  }
}

void Policy::add(Tenant tenant, const std::vector<std::string>& secrets) {
  for (const std::string& text : secrets) {
    if (trim(text).empty()) fail(Errc::invalid_argument, "one of its secrets is empty");
    const auto& secret = tenant.secrets.emplace_back(std::make_shared<wire::Secret>(trim(text)));
    if (const Credential same = find([&](const wire::Secret& other) { return other == *secret; }); same.tenant) {
      fail(Errc::invalid_argument, "it has a secret of {}; make it one of its own with `longarm token`",
           same.tenant->has_every_right() ? "the server's own token" : "token " + quote(same.tenant->name));
    }
  }
  const std::string name = tenant.name;
  tenants_.emplace(name, std::make_shared<const Tenant>(std::move(tenant)));
}

std::shared_ptr<const Tenant> Policy::tenant(std::string_view name) const {
  const auto found = tenants_.find(name);
  return found != tenants_.end() ? found->second : nullptr;
}

std::shared_ptr<const Tenant> Policy::successor_of(const Credential& credential) const {
  std::shared_ptr<const Tenant> now = tenant(credential.tenant->name);
  if (!now) return nullptr;
  const auto is_proved = [&](const auto& secret) { return *secret == *credential.secret; };
  return (credential.secret ? std::ranges::any_of(now->secrets, is_proved) : now->secrets.empty()) ? now : nullptr;
}

Credential Policy::find(const std::function<bool(const wire::Secret&)>& fits) const {
  for (const auto& [name, each] : tenants_) {
    for (const auto& secret : each->secrets) {
      if (fits(*secret)) return {each, secret};
    }
  }
  return {};
}

}  // namespace longarm::detail
