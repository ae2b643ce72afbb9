#include "registry/etcd_gateway.hpp"

#include <httplib.h>

#include <csignal>
#include <longarm/bytes.hpp>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/fork.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace longarm::registry {
namespace {

constexpr std::chrono::milliseconds member_patience{1500};
constexpr std::size_t max_answer_size = 64_MiB;

/// httplib and OpenSSL write without MSG_NOSIGNAL. This holds SIGPIPE back on one thread, and then discards it.
class SigpipeDiscarded {
 public:
  SigpipeDiscarded() {
    sigemptyset(&pipe_);
    sigaddset(&pipe_, SIGPIPE);
    sigset_t before;
    blocked_here_ = pthread_sigmask(SIG_BLOCK, &pipe_, &before) == 0 && sigismember(&before, SIGPIPE) == 0;
  }
  SigpipeDiscarded(const SigpipeDiscarded&) = delete;
  SigpipeDiscarded& operator=(const SigpipeDiscarded&) = delete;
  ~SigpipeDiscarded() {
    if (!blocked_here_) return;
    const timespec no_wait{};
    while (sigtimedwait(&pipe_, nullptr, &no_wait) == SIGPIPE || errno == EINTR) errno = 0;
    if (pthread_sigmask(SIG_UNBLOCK, &pipe_, nullptr) != 0) log(LogLevel::error, "cannot unblock SIGPIPE");
  }

 private:
  sigset_t pipe_{};
  bool blocked_here_ = false;
};

/// For the statuses that come from how etcd is set up. Empty for others.
std::string_view remedy_for(int status, std::string_view answer, bool tls) {
  const auto says = [&](std::string_view words) { return answer.find(words) != std::string_view::npos; };
  if (status == 404) {
    return " (is it etcd 3.4 or later, with its gateway on? Started with --config-file, 3.4 needs "
           "`enable-grpc-gateway: true`)";
  }
  if (says("CommonName") || says("user name is empty")) {
    return " (etcd's gateway takes no user from a certificate, and Longarm doesn't log in: use an etcd with "
           "`etcdctl auth disable`, guarded by --client-cert-auth)";
  }
  if (status == 503 && tls && !says("etcdserver:")) {
    return " (etcd's gateway connects to etcd with etcd's own certificate, which needs the extended key usage "
           "clientAuth beside serverAuth)";
  }
  return {};
}

}  // namespace

/// A connection to one member, made by its first request and kept for later ones.
class EtcdGateway::Member {
 public:
  Member(const EtcdUrl& url, const HostAndPort& address) : url_(url) {
    if (url.tls) {
      auto secure =
          std::make_unique<httplib::SSLClient>(address.host, address.port, url.certificate_file, url.key_file);
      if (!secure->is_valid()) {
        fail(Errc::registry, "cert {} and key {} are not a PEM certificate and its key", quote(url.certificate_file),
             quote(url.key_file));
      }
      if (!url.ca_file.empty()) secure->set_ca_cert_path(url.ca_file);
      secure->enable_server_certificate_verification(true);
      http_ = std::move(secure);
    } else {
      http_ = std::make_unique<httplib::ClientImpl>(address.host, address.port);
    }
    http_->set_socket_options([this](socket_t socket) { closed_in_children_ = ForeignDescriptor(socket); });
    http_->set_connection_timeout(member_patience);
    http_->set_read_timeout(member_patience);
    http_->set_write_timeout(member_patience);
    http_->set_keep_alive(true);
    http_->set_tcp_nodelay(true);
    http_->set_decompress(false);
  }

  std::string post(const std::string& path, const std::string& body) {
    std::string answer;
    httplib::Request request;
    request.method = "POST";
    request.path = path;
    request.body = body;
    request.set_header("Content-Type", "application/json");
    request.content_receiver = [&, deadline = Clock::now() + 3 * member_patience](const char* data, std::size_t size,
                                                                                  std::uint64_t, std::uint64_t) {
      answer.append(data, size);
      return answer.size() <= max_answer_size && Clock::now() < deadline;
    };
    const httplib::Result result = http_->send(request);
    if (!result) throw Error(Errc::registry, explain(result.error()));
    if (result->status != 200) {
      fail(Errc::registry, "HTTP status {}, {}{}", result->status, quote(trim(answer).substr(0, 200)),
           remedy_for(result->status, answer, url_.tls));
    }
    return answer;
  }

 private:
  [[nodiscard]] std::string explain(httplib::Error error) const {
    switch (error) {
      case httplib::Error::Connection:
      case httplib::Error::ConnectionTimeout:
        return "cannot connect (is etcd running there?)";
      case httplib::Error::SSLLoadingCerts:
        return fmt::format("cacert {} holds no PEM certificate", quote(url_.ca_file));
#ifdef CPPHTTPLIB_VERSION_NUM  // Debian 12's has neither this macro nor that error.
      case httplib::Error::SSLServerHostnameVerification:
#endif
      case httplib::Error::SSLServerVerification:
        return "its certificate is not trusted or not for this host (name its authority with ?cacert=FILE)";
      case httplib::Error::SSLConnection:
        return "the TLS handshake failed (does it need etcd://, or a client certificate by ?cert=FILE&key=FILE?)";
      case httplib::Error::Canceled:
        return fmt::format("its answer is too slow, or longer than {}", format_size(max_answer_size));
      default:
        return fmt::format("it hung up, or gave no answer in {} (does it {}?)", format_duration(member_patience),
                           url_.tls ? "need a client certificate by ?cert=FILE&key=FILE" : "need etcds://");
    }
  }

  const EtcdUrl& url_;
  ForeignDescriptor closed_in_children_;
  std::unique_ptr<httplib::ClientImpl> http_;
};

EtcdGateway::EtcdGateway(EtcdUrl url) : url_(std::move(url)) {}

EtcdGateway::~EtcdGateway() {
  const SigpipeDiscarded quietly;
  idle_.reset();
}

std::string EtcdGateway::post(const std::string& path, const std::string& body) {
  const SigpipeDiscarded quietly;
  std::unique_lock lock(mutex_);
  const std::size_t first = preferred_;
  std::unique_ptr<Member> member = std::move(idle_);
  lock.unlock();

  // A kept connection may just have gone stale, so its member gets a second try, last.
  const std::size_t tries = url_.members.size() + (member ? 1 : 0);
  std::string failures;
  for (std::size_t attempt = 0; attempt < tries; ++attempt) {
    const std::size_t index = (first + attempt) % url_.members.size();
    const HostAndPort& address = url_.members[index];
    try {
      if (!member) member = std::make_unique<Member>(url_, address);
      std::string answer = member->post(path, body);
      lock.lock();
      preferred_ = index;
      idle_.swap(member);
      return answer;
    } catch (const Error& error) {
      member.reset();
      if (attempt + url_.members.size() < tries) continue;
      if (!failures.empty()) failures += "; ";
      if (url_.members.size() > 1) failures += fmt::format("{} port {}: ", printable(address.host), address.port);
      failures += error.what();
    }
  }
  fail(Errc::registry, "cannot use registry {}: {}", url_.shown, failures);
}

}  // namespace longarm::registry
