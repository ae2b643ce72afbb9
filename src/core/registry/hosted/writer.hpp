#pragma once

#include <functional>
#include <longarm/options.hpp>

#include "registry/registry.hpp"

namespace longarm::registry::hosted {

/// Writes to every host in the options' `registry`, and succeeds if more than half of them take it.
/// It asks for the options at each write, since the token may have changed.
std::unique_ptr<EntryWriter> make_writer(const ServiceInfo& entry, std::function<ClientOptions()> options);

}  // namespace longarm::registry::hosted
