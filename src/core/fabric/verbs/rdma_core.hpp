#pragma once
// libibverbs and librdmacm, loaded at run time, so that a host without them can still use the other transports.
// Posting and polling are inline in their headers, and go straight to the provider.

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

namespace longarm::fabric::verbs {

// Each function that we call, with the version of its symbol that matches the headers.
#define LONGARM_IBVERBS_FUNCTIONS(EACH)         \
  EACH(ibv_ack_async_event, "IBVERBS_1.1")      \
  EACH(ibv_ack_cq_events, "IBVERBS_1.1")        \
  EACH(ibv_alloc_pd, "IBVERBS_1.1")             \
  EACH(ibv_close_device, "IBVERBS_1.1")         \
  EACH(ibv_create_comp_channel, "IBVERBS_1.0")  \
  EACH(ibv_create_cq, "IBVERBS_1.1")            \
  EACH(ibv_create_qp, "IBVERBS_1.1")            \
  EACH(ibv_create_srq, "IBVERBS_1.1")           \
  EACH(ibv_dealloc_pd, "IBVERBS_1.1")           \
  EACH(ibv_dereg_mr, "IBVERBS_1.1")             \
  EACH(ibv_destroy_comp_channel, "IBVERBS_1.0") \
  EACH(ibv_destroy_cq, "IBVERBS_1.1")           \
  EACH(ibv_destroy_qp, "IBVERBS_1.1")           \
  EACH(ibv_destroy_srq, "IBVERBS_1.1")          \
  EACH(ibv_event_type_str, "IBVERBS_1.1")       \
  EACH(ibv_fork_init, "IBVERBS_1.1")            \
  EACH(ibv_free_device_list, "IBVERBS_1.1")     \
  EACH(ibv_get_async_event, "IBVERBS_1.1")      \
  EACH(ibv_get_cq_event, "IBVERBS_1.1")         \
  EACH(ibv_get_device_list, "IBVERBS_1.1")      \
  EACH(ibv_modify_qp, "IBVERBS_1.1")            \
  EACH(ibv_open_device, "IBVERBS_1.1")          \
  EACH(ibv_port_state_str, "IBVERBS_1.1")       \
  EACH(ibv_query_device, "IBVERBS_1.1")         \
  EACH(ibv_query_port, "IBVERBS_1.1")           \
  EACH(ibv_reg_mr_iova2, "IBVERBS_1.8")         \
  EACH(ibv_wc_status_str, "IBVERBS_1.1")

#define LONGARM_RDMACM_FUNCTIONS(EACH)           \
  EACH(rdma_accept, "RDMACM_1.0")                \
  EACH(rdma_ack_cm_event, "RDMACM_1.0")          \
  EACH(rdma_bind_addr, "RDMACM_1.0")             \
  EACH(rdma_connect, "RDMACM_1.0")               \
  EACH(rdma_create_event_channel, "RDMACM_1.0")  \
  EACH(rdma_create_id, "RDMACM_1.0")             \
  EACH(rdma_create_qp, "RDMACM_1.0")             \
  EACH(rdma_destroy_event_channel, "RDMACM_1.0") \
  EACH(rdma_destroy_id, "RDMACM_1.0")            \
  EACH(rdma_get_cm_event, "RDMACM_1.0")          \
  EACH(rdma_get_src_port, "RDMACM_1.0")          \
  EACH(rdma_init_qp_attr, "RDMACM_1.2")          \
  EACH(rdma_listen, "RDMACM_1.0")                \
  EACH(rdma_migrate_id, "RDMACM_1.0")            \
  EACH(rdma_reject, "RDMACM_1.0")                \
  EACH(rdma_resolve_addr, "RDMACM_1.0")          \
  EACH(rdma_resolve_route, "RDMACM_1.0")         \
  EACH(rdma_set_option, "RDMACM_1.0")

struct RdmaCore {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member.
#define LONGARM_DECLARE(name, version) decltype(&::name) name = nullptr;
  LONGARM_IBVERBS_FUNCTIONS(LONGARM_DECLARE)
  LONGARM_RDMACM_FUNCTIONS(LONGARM_DECLARE)
#undef LONGARM_DECLARE
  decltype(&::ibv_is_fork_initialized) ibv_is_fork_initialized = nullptr;  ///< Null before rdma-core 35.
  decltype(&::ibv_reg_dmabuf_mr) ibv_reg_dmabuf_mr = nullptr;              ///< Null before rdma-core 34.
};

/// Filled in once, by the first `load_rdma_core` that succeeds.
inline RdmaCore core;

/// Throws `no_device`, with the remedy, if a library is missing or too old. Thread-safe.
void load_rdma_core();

}  // namespace longarm::fabric::verbs
