#pragma once

#include "base/fork.hpp"
#include "store/known_entries.hpp"
#include "store/membership.hpp"

namespace longarm::store {

/// What is behind a Store.
struct Core {
  /// Throws `invalid_argument`.
  Core(const Client& client, std::string_view address, std::string_view name, const StoreOptions& options)
      : names(name),
        timeout(options.server_timeout),
        known(options.remembered_keys),
        membership(client, address, names, timeout) {}

  [[nodiscard]] const Client& client() const { return membership.client(); }

  const unsigned born = fork_generation();
  const Names names;
  const Duration timeout;
  KnownEntries known;
  Membership membership;
};

}  // namespace longarm::store
