#include "registry/hosted/writer.hpp"

#include <poll.h>
#include <longarm/client.hpp>
#include <longarm/coroutine.hpp>
#include <set>

#include "base/log.hpp"
#include "base/socket_address.hpp"
#include "registry/entry.hpp"
#include "registry/hosted/protocol.hpp"
#include "wire/messages.hpp"

namespace longarm::registry::hosted {
namespace {

constexpr Duration longest_write = 2s;

class HostedWriter final : public EntryWriter {
 public:
  HostedWriter(const ServiceInfo& entry, std::function<ClientOptions()> options)
      : options_(std::move(options)), record_{entry_key(entry)} {
    for (std::string& address : hosts_in(options_().registry)) links_.push_back({std::move(address)});
  }

  ~HostedWriter() override {
    try {
      if (hosts_that_took_it() > 0) {
        record_.state = Record::State::withdrawn;
        ++record_.revision;
        write();
      }
    } catch (const std::exception& error) {
      log(LogLevel::debug, "leaving a registry entry to expire: {}", error.what());
    }
    disconnect();
  }

  [[nodiscard]] const Client& client() const { return *client_; }

  // A host that has lost the entry gives no certain listing until every lease from before has run out. So a renewal
  // that puts it back keeps the term unbroken.
  bool renew(const ServiceInfo& entry) override {
    create(entry);
    return true;
  }

  void create(const ServiceInfo& entry) override {
    if (std::string text = encode_entry({entry}); text != record_.text) {
      record_.text = std::move(text);
      ++record_.revision;
    }
    write();
  }

  [[nodiscard]] Duration pause() const override {
    const auto spent = std::chrono::ceil<Duration>(Clock::now() - began_);
    return hosts_that_took_it() == 0 ? 500ms : std::max<Duration>(renewal_interval - spent, 500ms);
  }

 private:
  struct Link {
    std::string address;
    std::optional<Connection> connection{};
    Operation<void> telling{};
    std::uint64_t round = 0;  // The latest that has ended, with a receipt or an error.
    Receipt receipt{};
    std::optional<Error> error{};
  };

  void write() {
    const ClientOptions options = options_for_hosts(options_());
    if (!client_ || client_->options().token != options.token) {
      disconnect();
      client_.emplace(options);
    }
    ++round_;
    began_ = Clock::now();
    for (Link& link : links_) {
      if (link.telling.done()) link.telling = tell(link);
    }
    const auto is_busy = [this](const Link& link) { return link.round < round_; };
    for (TimePoint deadline = began_ + longest_write;
         std::ranges::any_of(links_, is_busy) && Clock::now() < deadline;) {
      run_client(deadline);
      if (hosts_that_took_it() >= quorum_of(links_.size()))
        deadline = std::min(deadline, Clock::now() + patience_for_rest);
    }
    take_place_in_order();
    if (hosts_that_took_it() < quorum_of(links_.size())) throw obstacle();
  }

  /// Unlike `Client::wait`, it doesn't spin.
  void run_client(TimePoint deadline) const {
    pollfd ready{client_->fd(), POLLIN, 0};
    const Duration left = std::max(std::chrono::ceil<Duration>(deadline - Clock::now()), 0ms);
    if (::poll(&ready, 1, static_cast<int>(left.count())) < 0 && errno != EINTR)
      throw errno_error("wait for the registry");
    client_->poll();
  }

  /// What a slow host leaves undone goes on at the next write.
  Operation<void> tell(Link& link) {
    for (bool has_retried = false; link.round < round_;) {
      const std::uint64_t round = round_;
      std::string input;
      record_.append_to(input);
      try {
        if (!link.connection) link.connection = co_await client_->async_connect(link.address);
        const CallOptions options{.input = input};
        const Reply reply = co_await link.connection->async_call(wire::register_method, {}, options);
        link.receipt = Receipt::decode(reply.result);
        link.error.reset();
      } catch (const Error& error) {
        // Nobody runs this client between writes, so it learns only now that a host has restarted.
        if (error.errc() == Errc::connection_lost && !std::exchange(has_retried, true)) continue;
        link.error = blame_host(link.address, error);
      }
      link.round = round;
    }
  }

  /// Each host has given the entry a place of its own. From now on they are all told the same one.
  void take_place_in_order() {
    for (const Link& link : links_) {
      if (record_.joined != 0 || !took_it(link)) continue;
      record_.joined = link.receipt.joined;
      if (links_.size() > 1) ++record_.revision;
    }
  }

  [[nodiscard]] bool took_it(const Link& link) const { return round_ > 0 && link.round == round_ && !link.error; }

  /// A host that is listed under two names counts once.
  [[nodiscard]] std::size_t hosts_that_took_it() const {
    std::set<std::uint64_t> hosts;
    for (const Link& link : links_) {
      if (took_it(link)) hosts.insert(link.receipt.host_id);
    }
    return hosts.size();
  }

  [[nodiscard]] Error obstacle() const {
    Error why(Errc::registry, "two of the registry's hosts are the same server");
    for (const Link& link : links_) {
      if (took_it(link) || why.errc() != Errc::registry) continue;
      why = link.error.value_or(make_error(Errc::registry, "registry longarm://{} doesn't answer", link.address));
    }
    if (hosts_that_took_it() == 0) return why;
    return make_error(Errc::registry,
                      "it can be found, but only {} of {} hosts list it, which is too few for a store that isn't "
                      "immutable: {}",
                      hosts_that_took_it(), links_.size(), why.what());
  }

  void disconnect() noexcept {
    if (client_) client_->close();
    for (Link& link : links_) link = {std::move(link.address)};
  }

  std::function<ClientOptions()> options_;
  Record record_;
  std::uint64_t round_ = 0;
  TimePoint began_;
  std::optional<Client> client_;
  std::vector<Link> links_;
};

}  // namespace

std::unique_ptr<EntryWriter> make_writer(const ServiceInfo& entry, std::function<ClientOptions()> options) {
  const std::string location = options().registry;
  const HostAndPort first = HostAndPort::parse(hosts_in(location).at(0));
  if (first.host != "localhost" && !(first.numeric() && first.numeric()->is_loopback()))
    warn_of_loopback(entry, location);
  return std::make_unique<HostedWriter>(entry, std::move(options));
}

}  // namespace longarm::registry::hosted
