#pragma once

#include "base/socket_address.hpp"

namespace longarm::registry {

/// `etcd[s]://host[:port][,host[:port]...][/prefix][?cacert=FILE&cert=FILE&key=FILE]`.
struct EtcdUrl {
  std::string shown;  ///< For messages.
  bool tls = false;
  std::vector<HostAndPort> members;
  std::string key_prefix;  ///< Starts and ends with a slash.
  std::string ca_file;
  std::string certificate_file;
  std::string key_file;

  /// Takes a URL that starts with one of the two schemes. Throws `invalid_argument`.
  static EtcdUrl parse(std::string_view text);
};

}  // namespace longarm::registry
