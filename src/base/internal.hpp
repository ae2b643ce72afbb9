#pragma once

#include <longarm/options.hpp>
#include <utility>

namespace longarm {
class Client;
}

namespace longarm::detail {

/// The library's own way into its public handles.
struct Internal {
  template <class Handle, class... Parts>
  static Handle make(Parts&&... parts) {
    return Handle(std::forward<Parts>(parts)...);
  }

  static auto& pin(auto& buffer) { return buffer.pin_; }
  static auto& memory(auto& region) { return region.memory_; }
  static auto& core(auto& context) { return context.core_; }
  static auto& engine(auto& handle) { return handle.engine_; }
  static auto& region(auto& remote) { return remote.region_; }
  static auto& task(auto& pending) { return pending.task(); }

  /// With the defaults from the environment filled in.
  static const ClientOptions& options(const Client& client);
};

}  // namespace longarm::detail
