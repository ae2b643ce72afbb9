#include "server/server_core.hpp"

#include <longarm/gpu.hpp>

#include "base/fork.hpp"
#include "base/internal.hpp"
#include "base/log.hpp"
#include "base/settings.hpp"
#include "base/socket_address.hpp"
#include "base/text.hpp"
#include "base/thread_pool.hpp"
#include "server/rights/status_view.hpp"
#include "wire/reports.hpp"

namespace longarm::detail {
namespace {

void refuse_on_server_thread(std::string_view method) {
  if (LoopThread::current() == nullptr) return;
  fail(Errc::invalid_argument,
       "Server::{} blocks, so a handler can't call it; make the handler blocking, or call it from another thread",
       method);
}

}  // namespace

ServerCore::ServerCore(ServerOptions options)
    : born_(fork_generation()),
      state_(std::move(options)),
      blocking_handlers_("longarm-handler", state_.options.blocking_threads, ThreadPool::Ending::finish),
      files_([this](const RegionMemory& memory) {
        if (!cut_off(state_.catalog.revoke(memory))) return;
        log(LogLevel::warning,
            "file {} has changed while it was mapped, so it is no longer served; replace such a "
            "file by renaming another over it",
            quote(memory.file_name));
      }) {
  if (!state_.options.name.empty()) {
    announcement_ = make_process_owned<registry::Announcement>(
        is_own_registry() ? nullptr : registry::open(state_.options.registry));
  }
  add_built_in_methods();
  if (state_.options.host_registry) host_registry();
}

bool ServerCore::is_own_registry() const { return state_.options.host_registry && state_.registry.empty(); }

void ServerCore::host_registry() {
  registry_host_.emplace(state_.id);
  // Thousands of servers call now and then, which would keep a thread that spins after each from ever sleeping.
  state_.handlers.set(wire::services_method, {[this](Call call) {
                        LoopThread::current()->expect_no_work();
                        registry_host_->answer_services(std::move(call));
                      }});
  state_.handlers.set(wire::register_method, {[this](Call call) {
                        LoopThread::current()->expect_no_work();
                        const std::shared_ptr<const Tenant> tenant = tenant_of(call);
                        registry_host_->answer_register(
                            std::move(call), [&](std::string_view name) { tenant->check_may_register(name); });
                      }});
}

void ServerCore::add_built_in_methods() {
  Handlers& handlers = state_.handlers;
  handlers.set("echo", {[](Call call) { call.reply(call.args(), call.input()); }});
  handlers.set(wire::discard_method, {[](Call call) { call.reply(); }});
  handlers.set(wire::folder_method, {[this](Call call) {
                 if (call.args().size() < sizeof(std::uint64_t)) fail(Errc::invalid_argument, "it takes a folder's ID");
                 call.reply(
                     {}, state_.catalog.listing_for(*tenant_of(call), wire::Reader(call.args()).get<std::uint64_t>()));
               }});
  // These take time in proportion to the names, which a server thread can't spare.
  handlers.set(
      wire::list_method,
      {[this](Call call) { call.reply({}, wire::encode_regions(as_seen_by(*tenant_of(call), state_.catalog.list()))); },
       &reports_});
  handlers.set(wire::status_method, {[this](Call call) {
                                       const Reclaimer::Scope runs_no_program_code;
                                       call.reply({}, wire::encode_status(as_seen_by(*tenant_of(call), status())));
                                     },
                                     &reports_});
}

std::shared_ptr<const Tenant> ServerCore::tenant_of(const Call& call) const {
  if (std::shared_ptr<const Tenant> tenant = state_.policy()->tenant(call.token())) return tenant;
  fail(Errc::access_denied, "the token has been withdrawn");
}

void ServerCore::check_process() const {
  if (forked_since(born_)) {
    fail(Errc::invalid_argument, "a server can't be used in a forked child; make a new Server there");
  }
}

void ServerCore::publish(std::string_view name, const Region& region) {
  files_.watch(Internal::memory(region));
  state_.catalog.publish(name, region);
}

void ServerCore::publish_folder(std::string_view name, const std::map<std::string, Region>& regions, bool keep_others) {
  for (const auto& [member, region] : regions) files_.watch(Internal::memory(region));
  state_.catalog.publish_folder(name, regions, keep_others);
}

std::optional<Access> ServerCore::access_of(std::string_view token, std::string_view name) const {
  const std::shared_ptr<const Tenant> tenant = state_.policy()->tenant(token);
  return tenant ? tenant->access_to(name) : std::nullopt;
}

bool ServerCore::revoke(std::string_view name) {
  refuse_on_server_thread("revoke");
  return cut_off(state_.catalog.revoke(name));
}

bool ServerCore::revoke(const RegionMemory& memory) {
  refuse_on_server_thread("revoke");
  return cut_off(state_.catalog.revoke(memory));
}

bool ServerCore::cut_off(const Catalog::Revoked& revoked) {
  std::vector<std::uint64_t> sessions;
  for (const auto& match : revoked) {
    for (const Holder& holder : match.region->holders().list()) sessions.push_back(holder.session_id);
  }
  // Cards reissue freed keys, so the queue pairs that know these go before the keys do.
  if (!sessions.empty()) {
    const std::lock_guard lock(lifecycle_);
    if (acceptor_) acceptor_->disconnect(sessions);
  }
  std::vector<std::shared_ptr<RegionMemory>> released;
  released.reserve(revoked.size());
  for (const auto& match : revoked) released.push_back(state_.catalog.release(*match.region));
  return std::ranges::any_of(revoked, [](const auto& match) { return match.ref != nullptr; });
}

void ServerCore::handle(std::string_view method, Server::Handler handler, const HandlerOptions& options) {
  check_name("method", method);
  if (method.starts_with(wire::reserved_prefix)) {
    fail(Errc::invalid_argument, "method name {} is reserved, as it starts with '{}'", quote(method),
         wire::reserved_prefix);
  }
  if (!handler) fail(Errc::invalid_argument, "the handler of method {} is empty", quote(method));
  state_.handlers.set(method, {std::move(handler), options.blocking ? &blocking_handlers_ : nullptr,
                               options.places_input, options.region, options.access});
}

Buffer ServerCore::allocate(std::size_t size) const {
  Buffer buffer = state_.buffers->allocate(size);
  std::ranges::fill(buffer, std::byte{0});  // It may have held another client's payload.
  std::vector<std::shared_ptr<memory::Domain>> domains;
  if (const std::lock_guard lock(acceptor_mutex_); acceptor_ && size > 0) domains = acceptor_->listeners().domains();
  for (const auto& domain : domains) {
    if (domain->capabilities().needs_registration) Internal::pin(buffer)->keys(*domain);
  }
  return buffer;
}

Buffer ServerCore::pin(Bytes memory, std::shared_ptr<const void> owner) {
  if (is_on_gpu(memory)) fail(Errc::not_supported, "a server pins only host memory");
  if (memory.empty()) return {};
  std::shared_ptr<Pin> pin = make_process_owned<Pin>(memory, Pin::buffer_rights);
  if (owner) pin->add_owner(std::move(owner));
  state_.catalog.keep_registered(pin);
  return Internal::make<Buffer>(std::move(pin), memory);
}

void ServerCore::set_tokens(std::string_view token, const NamedTokens& tokens) {
  refuse_on_server_thread("set_tokens");
  const auto policy = std::make_shared<const Policy>(effective_token(token), tokens);
  const Reclaimer::Scope under_lock;
  const std::lock_guard lock(lifecycle_);
  acceptor_ ? acceptor_->change_policy(policy) : state_.set_policy(policy);
  if (announcement_) announcement_->set_client_options(client_options());
}

ClientOptions ServerCore::client_options() const {
  const ServerOptions& own = state_.options;
  std::string registry = state_.registry;
  if (const std::vector<std::string> bound = is_own_registry() ? addresses() : std::vector<std::string>();
      !bound.empty()) {
    HostAndPort address = HostAndPort::parse(bound.front());
    if (const SocketAddress numeric = *address.numeric(); numeric.is_wildcard())
      address.host = numeric.family() == AF_INET ? "127.0.0.1" : "::1";
    registry = "longarm://" + address.to_string();
  }
  return {.token = state_.policy()->own_token(),
          .transport = own.transport,
          .registry = registry,
          .network = own.network,
          .encrypt = own.encrypt};
}

void ServerCore::start() {
  refuse_on_server_thread("start");
  const Reclaimer::Scope under_lock;
  const std::lock_guard lock(lifecycle_);
  if (stopped_ || acceptor_) fail(Errc::invalid_argument, "a server starts only once");
  try {
    set_acceptor(std::make_unique<Acceptor>(state_));
    if (registry_host_) registry_host_->start();
    acceptor_->open();
    if (announcement_) announcement_->set_client_options(client_options());
    if (announcement_) announcement_->start({state_.options.name, state_.id, acceptor_->listeners().advertised()});
  } catch (...) {
    set_acceptor(nullptr);
    if (registry_host_) registry_host_->stop();
    throw;
  }
}

void ServerCore::stop() {
  refuse_on_server_thread("stop");
  shut_down();
}

void ServerCore::before_stop(std::function<void()> step) {
  if (!step) fail(Errc::invalid_argument, "the function to call before a stop is empty");
  const std::lock_guard lock(acceptor_mutex_);
  before_stop_.push_back(std::move(step));
}

void ServerCore::shut_down() {
  std::vector<std::function<void()>> steps;
  if (const std::lock_guard lock(acceptor_mutex_); acceptor_) steps.swap(before_stop_);
  for (const auto& step : steps) step();
  {
    const Reclaimer::Scope under_lock;
    const std::lock_guard lock(lifecycle_);
    stopped_ = true;
    set_acceptor(nullptr);
    // Only now: once the entry has gone, others take it that no client can read here.
    if (announcement_) announcement_->stop();
    if (registry_host_) registry_host_->stop();
  }
  files_.stop();
  reports_.finish();
  blocking_handlers_.finish();
  state_.reclaimer->finish();
  state_.catalog.clear();
  state_.handlers.clear();
  state_.buffers->free_idle_now();
  if (LoopThread::current() == nullptr) flush_log();
}

void ServerCore::abandon(const std::shared_ptr<ServerCore>& core) noexcept {
  if (!core || forked_since(core->born_)) return;
  if (!core->is_on_own_thread()) return core->shut_down();
  // A thread can't wait for its own end. Another does that, once the handler has returned.
  core->stop_all_but_this_thread();
  try {
    start_thread("longarm-stop", [core] { core->shut_down(); }).detach();
  } catch (const Error& error) {
    log(LogLevel::error, "a server that was destroyed in its own handler keeps its last thread: {}", error.what());
    core->kept_for_good_ = core;
  }
}

// Afterwards no handler starts and no client reaches a region. A blocking handler may still be running.
void ServerCore::stop_all_but_this_thread() {
  state_.handlers.clear();
  blocking_handlers_.withdraw_all();
  {
    // A thread that has `lifecycle_` may be waiting for this one. The other threads then stop in `shut_down`.
    const std::unique_lock lock(lifecycle_, std::try_to_lock);
    if (lock) acceptor_->stop_other_threads();
  }
  for (const auto& match : state_.catalog.revoke_all()) state_.reclaimer->drop(state_.catalog.release(*match.region));
}

bool ServerCore::is_on_own_thread() const {
  const std::lock_guard lock(acceptor_mutex_);
  return acceptor_ && acceptor_->owns_this_thread();
}

// The old one is destroyed outside the lock, which its handlers may be waiting for.
void ServerCore::set_acceptor(std::unique_ptr<Acceptor> acceptor) {
  const std::lock_guard lock(acceptor_mutex_);
  acceptor_.swap(acceptor);
}

std::vector<std::string> ServerCore::addresses() const {
  const std::lock_guard lock(acceptor_mutex_);
  return acceptor_ ? acceptor_->listeners().addresses() : std::vector<std::string>();
}

void ServerCore::extend_status(std::function<void(ServerStatus&)> add) {
  if (!add) fail(Errc::invalid_argument, "the function that is to extend the status is empty");
  const std::lock_guard lock(status_mutex_);
  status_parts_.push_back(std::move(add));
}

ServerStatus ServerCore::status() const {
  ServerStatus status;
  for (const std::lock_guard lock(status_mutex_); const auto& add : status_parts_) add(status);
  status.version = version();
  status.name = state_.options.name;
  status.id = state_.id;
  status.offers_local = state_.offers_local();
  const std::shared_ptr<const Policy> policy = state_.policy();
  status.needs_token = policy->needs_token();
  for (const auto& [name, tenant] : policy->tenants()) status.tokens.push_back({name, {}});
  status.encrypt = *state_.options.encrypt;
  if (registry_host_) registry_host_->describe(status);
  status.use = state_.catalog.use();
  status.call_input.limit = state_.options.total_quota;
  status.regions = state_.catalog.list();
  status.held = state_.catalog.held();
  status.buffer_bytes = state_.buffers->bytes();
  const std::lock_guard lock(acceptor_mutex_);
  if (acceptor_) acceptor_->describe(status);
  return status;
}

}  // namespace longarm::detail
