#pragma once
// The registry in etcd, with one key for each server, under a lease.

#include "registry/etcd_url.hpp"
#include "registry/registry.hpp"

namespace longarm::registry {

std::shared_ptr<Registry> open_etcd(EtcdUrl url);

}  // namespace longarm::registry
