#pragma once

#include "base/fork.hpp"
#include "store/known_entries.hpp"
#include "store/membership.hpp"

namespace longarm::store {

/// What is behind a Store.
struct Core {
  /// Throws `invalid_argument`.
  Core(const Client& its_client, std::string address, std::string_view name, const StoreOptions& options)
      : client(its_client),
        names(name),
        timeout(options.server_timeout),
        membership(std::make_shared<Membership>(client, std::move(address), names, timeout)),
        known(options.remembered_keys) {}

  const unsigned born = fork_generation();
  const Client client;
  const Names names;
  const Duration timeout;
  const std::shared_ptr<Membership> membership;
  KnownEntries known;
};

/// Ends once one of the store's servers has answered.
Operation<void> await_store(const std::shared_ptr<Core>& core, std::string location);

}  // namespace longarm::store
