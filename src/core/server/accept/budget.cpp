#include "server/accept/budget.hpp"

#include "base/error.hpp"
#include "base/host.hpp"
#include "base/log.hpp"
#include "wire/handshake.hpp"

namespace longarm::detail {
namespace {

using Domains = std::vector<std::shared_ptr<memory::Domain>>;

constexpr unsigned default_max_clients = 4096;
/// Every server and client of the cluster connects to it.
constexpr unsigned default_max_clients_of_registry = 16384;
constexpr unsigned most_threads = 1024;
constexpr std::uint32_t deep_credits = 2 * wire::max_credits;  // A request gets at most half of the pool.
constexpr std::uint64_t entries_for_probes = 256;
// On a card, queues count as locked memory too.
constexpr std::uint64_t locked_per_entry = 64;
constexpr std::uint64_t locked_per_queue_pair = 16_KiB;

/// The most clients that one limit allows.
struct ClientLimit {
  std::uint64_t clients;
  Errc code;
  std::string reason;
};

std::uint64_t locked_for_queues(const Budget& budget, const Domains& domains) {
  std::uint64_t bytes = 0;
  for (const auto& domain : domains) {
    if (!domain->capabilities().preallocates_queues) continue;
    const queues::QueueSizes size = budget.queue_sizes(domain->capabilities());
    bytes += (size.receives + 2 * size.spare + size.replacements + size.send_buffers) * wire::max_message_size +
             size.entries * locked_per_entry;
  }
  return bytes * budget.threads;
}

void add_device_ceilings(std::vector<ClientLimit>& ceilings, const memory::Domain& domain, unsigned threads) {
  const fabric::Capabilities& device = domain.capabilities();
  ceilings.push_back({device.max_qp, Errc::device_limit,
                      fmt::format("device {} has {} queue pairs (max_qp)", domain.name(), device.max_qp)});
  const std::uint32_t receives = queues::QueueSizes::most_receives(device, device.max_cqe);
  const std::uint64_t clients_per_thread =
      (receives - queues::QueueSizes::spare_among(receives)) / wire::initial_credits;
  ceilings.push_back({clients_per_thread * threads, Errc::device_limit,
                      fmt::format("the queues of device {} serve {} for each thread (max_cqe is {}); add threads",
                                  domain.name(), clients_per_thread, device.max_cqe)});
  if (!device.uses_sockets) return;

  const std::uint64_t limit = descriptor_limit();
  // For handshakes under way, local clients, the threads' own descriptors and the program's.
  const std::uint64_t reserved = descriptors_in_use() + std::min<std::uint64_t>(limit / 3, 448) + 8 * threads;
  ceilings.push_back({limit - std::min(limit, reserved), Errc::host_limit,
                      fmt::format("each TCP client takes a descriptor, {} are set aside and the limit is {}; raise it "
                                  "with `ulimit -n` or LimitNOFILE=",
                                  reserved, limit)});
}

void fit_locked_memory(Budget& budget, const Domains& domains, bool clients_explicit) {
  const auto limit = locked_memory_limit();
  budget.locked_deep_credits = deep_credits;
  if (!limit) return;
  const std::uint64_t room = *limit - std::min(*limit, locked_memory_in_use());
  const bool is_short = room / budget.threads < 64_MiB;
  if (is_short) budget.locked_deep_credits = 0;
  if (locked_for_queues(budget, domains) == 0) return;
  // Each recent buffer may hold a whole slab, which a thread that is short of locked memory can't take from another.
  if (is_short) budget.recent_bytes = 0;
  const unsigned wanted = budget.max_clients;
  // Left to itself, it keeps half of the room for calls and for regions to come.
  while (!clients_explicit && budget.max_clients > 16 &&
         locked_for_queues(budget, domains) + budget.max_clients * locked_per_queue_pair > room / 2) {
    budget.max_clients -= budget.max_clients / 8;
  }
  if (const std::uint64_t needed = locked_for_queues(budget, domains); needed > room) {
    fail(Errc::host_limit, "cannot make queues for {} clients: {}", budget.max_clients, explain_locked_memory(needed));
  }
  if (budget.max_clients < wanted) {
    const std::uint64_t needed = locked_for_queues({budget.threads, wanted}, domains) + wanted * locked_per_queue_pair;
    log(LogLevel::warning, "taking at most {} clients: for {}, {}", budget.max_clients, wanted,
        explain_locked_memory(2 * needed));
  }
}

void check_read_depth(unsigned depth, const memory::Domain& domain) {
  const std::uint64_t most =
      std::bit_floor(std::min<std::uint64_t>(domain.capabilities().max_qp_rd_atom, wire::max_read_depth));
  if (depth > most) {
    fail(Errc::device_limit, "read depth is {}, but the server's device {} allows {} (max_qp_rd_atom); lower it", depth,
         domain.name(), most);
  }
}

}  // namespace

Budget Budget::plan(const ServerOptions& options, const Domains& domains) {
  Budget budget{.threads = options.threads.value_or(std::clamp(usable_cores() / 2, 1U, 4U)),
                .max_clients = options.max_clients.value_or(options.host_registry ? default_max_clients_of_registry
                                                                                  : default_max_clients)};
  if (budget.threads > most_threads) {
    fail(Errc::invalid_argument, "threads is {}, but the limit is {}", budget.threads, most_threads);
  }
  std::vector<ClientLimit> ceilings;
  for (const auto& domain : domains) {
    if (options.read_depth) check_read_depth(*options.read_depth, *domain);
    add_device_ceilings(ceilings, *domain, budget.threads);
  }
  const ClientLimit& lowest =
      *std::min_element(ceilings.begin(), ceilings.end(),
                        [](const auto& left, const auto& right) { return left.clients < right.clients; });
  if (lowest.clients < budget.max_clients) {
    if (options.max_clients || lowest.clients == 0) {
      fail(lowest.code, "max_clients is {}, but only {} fit: {}", budget.max_clients, lowest.clients, lowest.reason);
    }
    budget.max_clients = static_cast<unsigned>(lowest.clients);
    log(LogLevel::info, "taking at most {} clients: {}", budget.max_clients, lowest.reason);
  }
  fit_locked_memory(budget, domains, options.max_clients.has_value());
  return budget;
}

void Budget::check_device(const memory::Domain& domain) const {
  std::vector<ClientLimit> ceilings;
  add_device_ceilings(ceilings, domain, threads);
  for (const ClientLimit& ceiling : ceilings) {
    if (ceiling.code == Errc::device_limit && ceiling.clients < max_clients) {
      fail(ceiling.code, "max_clients is {}, but only {} fit: {}", max_clients, ceiling.clients, ceiling.reason);
    }
  }
}

queues::QueueSizes Budget::queue_sizes(const fabric::Capabilities& device) const {
  const std::uint32_t most = queues::QueueSizes::most_receives(device, device.max_cqe);
  const std::uint32_t spare = queues::QueueSizes::spare_among(most);
  std::uint32_t receives = std::min(clients_per_thread() * wire::initial_credits + ordinary_credits(), most - spare);
  const std::uint32_t replacements =
      device.loses_receives ? std::min({clients_per_thread(), 1024U, most - spare - receives}) : 0;
  const std::uint32_t deep = device.preallocates_queues ? locked_deep_credits : deep_credits;
  receives += std::min(deep, (most - spare - receives - replacements) / 2);

  // A software device finishes a send only when the peer reads, so there every client has entries of its own.
  std::uint64_t sends = std::uint64_t{clients_per_thread()} * send_slots;
  if (device.preallocates_queues) sends = std::min<std::uint64_t>(sends, 8192);
  const std::uint64_t entries =
      std::min(device.max_cqe, (receives + spare + replacements + sends) * 8 / 7 + entries_for_probes);
  return {.entries = static_cast<std::uint32_t>(entries),
          .receives = receives,
          .spare = spare,
          .replacements = replacements,
          .send_buffers = std::clamp(clients_per_thread() / 8, 32U, 256U),
          .prefilled = true};
}

}  // namespace longarm::detail
