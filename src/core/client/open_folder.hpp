#pragma once

#include <longarm/status.hpp>
#include <memory>

#include "base/intrusive_list.hpp"

namespace longarm::detail {

class Peer;

/// What is behind a Folder.
class OpenFolder : public ListHook, public std::enable_shared_from_this<OpenFolder> {
 public:
  OpenFolder(std::shared_ptr<Peer> its_peer, std::string its_name, std::uint64_t its_id);
  ~OpenFolder();

  void close();

  std::shared_ptr<Peer> peer;
  std::string name;
  std::uint64_t id;
  std::vector<RegionInfo> regions;  ///< Constant once a handle exists.
  bool held = false;                ///< The server keeps the version for the current connection.
  bool closed = false;
};

}  // namespace longarm::detail
