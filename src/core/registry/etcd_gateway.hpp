#pragma once

#include <memory>
#include <mutex>

#include "registry/etcd_url.hpp"

namespace longarm::registry {

/// Sends requests to the v3 HTTP gateway of whichever member of an etcd cluster answers. Thread-safe.
class EtcdGateway {
 public:
  explicit EtcdGateway(EtcdUrl url);
  ~EtcdGateway();

  [[nodiscard]] const EtcdUrl& url() const { return url_; }

  /// Returns the answer's body. A request may reach several members, so it must be safe to repeat.
  /// Throws `Errc::registry`, with what each member did.
  std::string post(const std::string& path, const std::string& body);

 private:
  class Member;

  const EtcdUrl url_;
  std::mutex mutex_;
  std::size_t preferred_ = 0;     // The member that answered last,
  std::unique_ptr<Member> idle_;  // and a connection to it, unless a request is using that.
};

}  // namespace longarm::registry
