#include "server/calls/handlers.hpp"

#include "base/error.hpp"
#include "base/text.hpp"
#include "wire/messages.hpp"

namespace longarm::detail {

void Handlers::set(std::string_view name, Method method) {
  auto shared = std::make_shared<const Method>(std::move(method));
  const std::lock_guard lock(mutex_);
  table_[std::string(name)].swap(shared);
  ++edition_;
}

void Handlers::clear() {
  Table dropped;  // The program's closures are destroyed outside the lock.
  const std::lock_guard lock(mutex_);
  dropped.swap(table_);
  ++edition_;
}

const std::shared_ptr<const Method>& Handlers::View::find(std::string_view method) {
  if (edition_ != handlers_.edition_) [[unlikely]] {
    if (!table_.empty()) reclaimer_.drop(std::exchange(table_, {}));
    const std::lock_guard lock(handlers_.mutex_);
    table_ = handlers_.table_;
    edition_ = handlers_.edition_;
    latest_ = nullptr;
  }
  if (latest_ != nullptr && latest_->first == method) return latest_->second;
  return search(method);
}

const std::shared_ptr<const Method>& Handlers::View::search(std::string_view method) {
  if (const auto found = table_.find(method); found != table_.end()) return (latest_ = &*found)->second;

  std::vector<std::string_view> existing;
  for (const auto& [name, handler] : table_) {
    if (!name.starts_with(wire::reserved_prefix)) existing.emplace_back(name);
  }
  fail(Errc::unknown_method, "there is no method {}; the server has {}", quote(method), name_some(existing));
}

}  // namespace longarm::detail
