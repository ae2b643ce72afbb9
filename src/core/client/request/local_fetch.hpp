#pragma once

#include <longarm/operation.hpp>

#include "client/connect/peer.hpp"
#include "local/socket.hpp"

namespace longarm::detail {

/// Trades a ticket for the descriptors of a region or of rings, at the server's Unix socket.
class LocalFetch {
 public:
  /// It gets no descriptors if the server is busy or the region has just gone, which is worth another open.
  /// It may destroy the fetch.
  using OnDone = std::function<void(Result<std::optional<local::LocalDescriptors>>)>;

  /// Why the reply's offer can't be taken up; empty if it can. What holds for the whole server is noted in `peer`.
  static std::string obstacle(Peer& peer, const wire::OpenReply& reply);

  /// `host` is the identity that came with the offer, or 0. `on_done` runs once, from the loop.
  LocalFetch(Peer& peer, const wire::LocalOffer& offer, std::uint64_t host, OnDone on_done, bool of_region = true);
  LocalFetch(const LocalFetch&) = delete;
  LocalFetch& operator=(const LocalFetch&) = delete;
  ~LocalFetch();

 private:
  void finish();

  Peer& peer_;
  bool of_region_;
  OnDone on_done_;
  std::optional<Error> failure_;
  Descriptor socket_;
  std::optional<loop::Watch> watch_;
  loop::Timer at_once_;
};

}  // namespace longarm::detail
