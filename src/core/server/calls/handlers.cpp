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

void Handlers::View::catch_up() {
  if (!table_.empty()) reclaimer_.drop(std::exchange(table_, {}));
  const std::lock_guard lock(handlers_.mutex_);
  table_ = handlers_.table_;
  edition_ = handlers_.edition_;
  latest_ = nullptr;
}

bool Handlers::View::allows(std::string_view method, const Tenant& tenant) {
  if (tenant.has_every_right() || wire::is_report(method) || method == wire::register_method) return true;
  if (edition_ != handlers_.edition_) catch_up();
  const auto found = table_.find(method);
  if (found == table_.end()) return tenant.call.spell_out(method);
  if (found->second->region.empty()) return tenant.call.match(method);
  const Method& its = *found->second;
  if (its.region.ends_with('/'))
    return (its.access == Access::read ? tenant.read : tenant.write).reach_into(its.region);
  return tenant.access_to(its.region) >= its.access;
}

void Handlers::View::refuse(std::string_view method, const Tenant& tenant) const {
  const auto found = table_.find(method);
  if (found != table_.end() && !found->second->region.empty() && tenant.access_to(found->second->region)) {
    fail(Errc::access_denied, "token {} may not write {}; it may write {}", quote(tenant.name),
         quote(found->second->region), tenant.write.text());
  }
  fail(Errc::access_denied, "there is no method {} for token {}, which may call {}", quote(method), quote(tenant.name),
       tenant.call.text());
}

const std::shared_ptr<const Method>& Handlers::View::find(std::string_view method, const Tenant& tenant) {
  if (edition_ != handlers_.edition_) [[unlikely]]
    catch_up();
  if (latest_ != nullptr && latest_->first == method) return latest_->second;
  return search(method, tenant);
}

const std::shared_ptr<const Method>& Handlers::View::search(std::string_view method, const Tenant& tenant) {
  if (const auto found = table_.find(method); found != table_.end()) return (latest_ = &*found)->second;

  std::vector<std::string_view> existing;
  for (const auto& [name, handler] : table_) {
    const bool may_know = tenant.has_every_right() || (handler->region.empty() && tenant.call.match(name));
    if (may_know && !name.starts_with(wire::reserved_prefix)) existing.emplace_back(name);
  }
  fail(Errc::unknown_method, "there is no method {}; the server has {}", quote(method), name_some(existing));
}

}  // namespace longarm::detail
