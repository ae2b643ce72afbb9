#include <longarm/server.hpp>

#include "base/fork.hpp"
#include "base/internal.hpp"
#include "server/server_core.hpp"

namespace longarm {
namespace {

/// A copy, because a method may release an owner whose destructor destroys the Server.
std::shared_ptr<detail::ServerCore> usable(const std::shared_ptr<detail::ServerCore>& core) {
  if (!core) fail(Errc::invalid_argument, "this server has been moved from");
  core->check_process();
  return core;
}

std::shared_ptr<detail::ServerCore> alive(const std::weak_ptr<detail::ServerCore>& known) {
  if (const auto core = known.lock()) return usable(core);
  fail(Errc::closed, "the server has been destroyed");
}

}  // namespace

void ServerNames::publish(std::string_view name, const Region& region) const { alive(core_)->publish(name, region); }

void ServerNames::publish_folder(std::string_view name, const std::map<std::string, Region>& regions) const {
  alive(core_)->publish_folder(name, regions, false);
}

void ServerNames::unpublish(std::string_view name) const { alive(core_)->unpublish(name); }

std::optional<Access> ServerNames::access_of(std::string_view token, std::string_view name) const {
  return alive(core_)->access_of(token, name);
}

Server::Server(ServerOptions options) : core_(make_process_owned<detail::ServerCore>(std::move(options))) {}

Server& Server::operator=(Server&& other) noexcept {
  if (this != &other) {
    detail::ServerCore::abandon(core_);
    core_ = std::move(other.core_);
  }
  return *this;
}

Server::~Server() { detail::ServerCore::abandon(core_); }

void Server::publish(std::string_view name, const Region& region) { usable(core_)->publish(name, region); }

void Server::publish_folder(std::string_view name, const std::map<std::string, Region>& regions) {
  usable(core_)->publish_folder(name, regions, false);
}

void Server::update_folder(std::string_view name, const std::map<std::string, Region>& regions) {
  usable(core_)->publish_folder(name, regions, true);
}

void Server::unpublish(std::string_view name) { usable(core_)->unpublish(name); }

bool Server::revoke(std::string_view name) { return usable(core_)->revoke(name); }

bool Server::revoke(const Region& region) { return usable(core_)->revoke(*detail::Internal::memory(region)); }

ServerNames Server::names() const { return ServerNames(usable(core_)); }

void Server::handle(std::string_view method, Handler handler, HandlerOptions options) {
  usable(core_)->handle(method, std::move(handler), options);
}

Buffer Server::allocate(std::size_t size) { return usable(core_)->allocate(size); }

Buffer Server::pin(Bytes memory, std::shared_ptr<const void> owner) {
  return usable(core_)->pin(memory, std::move(owner));
}

void Server::set_tokens(std::string_view token, const NamedTokens& tokens) { usable(core_)->set_tokens(token, tokens); }

void Server::start() { usable(core_)->start(); }

void Server::before_stop(std::function<void()> step) { usable(core_)->before_stop(std::move(step)); }

void Server::stop() { usable(core_)->stop(); }

std::vector<std::string> Server::addresses() const { return usable(core_)->addresses(); }

const ServerOptions& Server::options() const { return usable(core_)->options(); }

ClientOptions Server::client_options() const { return usable(core_)->client_options(); }

RegistryEntry Server::registry_entry() const {
  if (!usable(core_)->announcement()) fail(Errc::invalid_argument, "a server with no name is in no registry");
  return RegistryEntry(core_->announcement());
}

std::uint64_t Server::id() const { return usable(core_)->id(); }

void Server::extend_status(std::function<void(ServerStatus&)> add) { usable(core_)->extend_status(std::move(add)); }

ServerStatus Server::status() const { return usable(core_)->status(); }

}  // namespace longarm
