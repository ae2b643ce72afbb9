#pragma once
// Longarm: named memory regions and calls with bulk data, over RDMA, TCP or shared memory.

#include <longarm/bucket.hpp>
#include <longarm/buffer.hpp>
#include <longarm/bytes.hpp>
#include <longarm/call.hpp>
#include <longarm/client.hpp>
#include <longarm/connection.hpp>
#include <longarm/coroutine.hpp>
#include <longarm/error.hpp>
#include <longarm/files.hpp>
#include <longarm/folder.hpp>
#include <longarm/gpu.hpp>
#include <longarm/log.hpp>
#include <longarm/operation.hpp>
#include <longarm/options.hpp>
#include <longarm/promise.hpp>
#include <longarm/region.hpp>
#include <longarm/remote_region.hpp>
#include <longarm/replicas.hpp>
#include <longarm/server.hpp>
#include <longarm/service.hpp>
#include <longarm/status.hpp>
#include <longarm/store.hpp>
