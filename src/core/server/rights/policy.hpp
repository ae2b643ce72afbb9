#pragma once
// Who may connect, and what they may do. A policy never changes: a new one replaces it.

#include <longarm/options.hpp>
#include <memory>

#include "memory/domain.hpp"
#include "wire/handshake.hpp"

namespace longarm::detail {

/// As in `NamedToken`.
class Patterns {
 public:
  /// Throws `invalid_argument`.
  void add(std::string_view pattern);

  [[nodiscard]] bool match(std::string_view name) const;
  /// Whether one of them is exactly this.
  [[nodiscard]] bool spell_out(std::string_view name) const;
  /// Whether every name that starts like this matches.
  [[nodiscard]] bool cover(std::string_view start) const;
  /// Whether any name that starts like this matches.
  [[nodiscard]] bool reach_into(std::string_view start) const;
  /// For a message.
  [[nodiscard]] std::string text() const;

 private:
  std::vector<std::string> given_;
  std::vector<std::string> names_;
  std::vector<std::string> starts_;
};

/// The holders of one token.
struct Tenant {
  std::string name;                                          ///< Empty for those who have every right.
  std::vector<std::shared_ptr<const wire::Secret>> secrets;  ///< None on a server with no token.
  Patterns read;                                             ///< With those of `write`.
  Patterns write;
  Patterns call;
  Patterns register_as;

  [[nodiscard]] bool has_every_right() const { return name.empty(); }
  /// What it may do with a name, if the region there allows that.
  [[nodiscard]] std::optional<Access> access_to(std::string_view region) const;
  /// The same for a region that has or had these names.
  [[nodiscard]] std::optional<Access> access_to_any(const std::vector<std::string>& regions) const;
  /// Throws `access_denied`.
  void check_may_register(std::string_view service) const;
};

/// A client's token, and the secret that it proved, if any.
struct Credential {
  std::shared_ptr<const Tenant> tenant;
  std::shared_ptr<const wire::Secret> secret;
};

class Policy {
 public:
  /// Throws `invalid_argument`.
  Policy(const std::string& token, const NamedTokens& tokens);

  /// At least one.
  [[nodiscard]] const std::map<std::string, std::shared_ptr<const Tenant>, std::less<>>& tenants() const {
    return tenants_;
  }
  /// Null if there is none of that name.
  [[nodiscard]] std::shared_ptr<const Tenant> tenant(std::string_view name) const;
  [[nodiscard]] bool needs_token() const { return !tenants_.begin()->second->secrets.empty(); }

  /// The secret that gives every right. Empty if there is none.
  [[nodiscard]] const std::string& own_token() const { return own_token_; }

  /// The tenant under this policy of a client that came in under another. Null if its secret is no longer that one's.
  [[nodiscard]] std::shared_ptr<const Tenant> successor_of(const Credential& credential) const;
  /// The first secret that `fits`. Empty if none does.
  [[nodiscard]] Credential find(const std::function<bool(const wire::Secret&)>& fits) const;

 private:
  void add(Tenant tenant, const std::vector<std::string>& secrets);

  std::map<std::string, std::shared_ptr<const Tenant>, std::less<>> tenants_;
  std::string own_token_;
};

/// One tenant's protection domain on one device.
struct TenantDomain {
  std::string token;
  std::shared_ptr<memory::Domain> domain;
};

}  // namespace longarm::detail
