#include "server/accept/acceptor.hpp"

#include "base/log.hpp"

namespace longarm::detail {

using Verdict = link::Answer::Verdict;

Reception::Reception(Commons& commons)
    : commons_(commons),
      gate_(commons.secret.get(), commons.id),
      listeners_(loop_, commons.options, commons.secret != nullptr,
                 {.on_caller = [this](auto caller, link::Domain& domain) { answer(std::move(caller), domain); },
                  .on_removed =
                      [this](const link::Domain& domain) {
                        for (const auto& worker : workers_) worker->drop_device(domain);
                      }}),
      sweep_(loop_, [this] { sweep_buffers(); }) {
  const auto domains = listeners_.domains();
  // Regions come first: the queues are sized by the locked memory that they leave.
  commons_.catalog.attach(domains);
  budget_ = Budget::plan(commons.options, domains);
  commons_.roster.open(budget_);
  if (commons_.offers_local()) door_.emplace(loop_, commons.tickets, commons.catalog.status_page());
  while (workers_.size() < budget_.threads) workers_.push_back(std::make_unique<Worker>(commons_, budget_, domains));
}

Reception::~Reception() {
  if (thread_) thread_->run([this] { running_.reset(); });
}

void Reception::open() {
  sweep_buffers();
  thread_.emplace(loop_, "longarm-accept");
  thread_->run([this] { running_.emplace(commons_.catalog.status_page()); });
}

void Reception::sweep_buffers() {
  sweep_.set(Clock::now() + 30s);
  commons_.buffers->sweep();
  for (const auto& worker : workers_) worker->drop_recent_buffers();
}

void Reception::cut_off_revoked() const {
  for (const auto& worker : workers_) worker->cut_off_revoked();
}

void Reception::answer(std::unique_ptr<fabric::Caller> caller, link::Domain& domain) {
  Admission admission{.caller = std::move(caller), .hello{}, .answer{}, .seat{}};
  link::Answer& answer = admission.answer;
  answer.server_id = commons_.id;
  answer.service = link::service_hash(commons_.options.name);
  try {
    admission.hello = link::Hello::decode(admission.caller->data());
    judge(admission, domain);
  } catch (const Error& error) {
    answer.verdict = error.errc() == Errc::protocol ? Verdict::wrong_version : Verdict::no_resources;
  }
  if (commons_.secret) answer.proof = commons_.secret->prove(answer, admission.hello);
  if (answer.verdict == Verdict::welcome) {
    Worker& worker = *workers_[admission.seat->thread()];
    return worker.admit(std::move(admission));
  }
  note_refusal(admission);
  admission.caller->reject(answer.encode());
}

void Reception::judge(Admission& admission, const link::Domain& domain) {
  link::Answer& answer = admission.answer;
  const fabric::Capabilities& device = domain.capabilities();
  gate_.judge(admission.hello, answer, Clock::now());
  if (answer.verdict == Verdict::welcome) agree_depths(admission.hello, device, answer);
  if (answer.verdict != Verdict::welcome) return;

  admission.send_slots = static_cast<std::uint32_t>(std::min<std::uint64_t>(Budget::send_slots, device.max_qp_wr));
  admission.seat =
      commons_.roster.seat(admission.hello.predecessor, {.peer = admission.caller->peer_address().to_string(),
                                                         .transport = domain.transport(),
                                                         .device = domain.name(),
                                                         .fallback_reason{},
                                                         .connected = true,
                                                         .read_depth = answer.read_depth,
                                                         .server_read_depth = answer.server_read_depth,
                                                         .queue_depth = admission.send_slots,
                                                         .credits = link::initial_credits,
                                                         .max_payload = commons_.options.max_payload,
                                                         .server_id = commons_.id});
  if (!admission.seat) {
    answer.verdict = Verdict::full;
    answer.value = budget_.max_clients;
    return;
  }
  answer.connection_id = admission.seat->id();
  answer.value = commons_.options.max_payload;
  answer.offloaded = device.offloaded;
  answer.has_rdma = listeners_.has_rdma_at(admission.caller->local_address());
}

void Reception::agree_depths(const link::Hello& hello, const fabric::Capabilities& device, link::Answer& answer) const {
  const auto depth_within = [](std::initializer_list<std::uint64_t> bounds) {
    return static_cast<std::uint32_t>(std::bit_floor(std::max<std::uint64_t>(1, std::min(bounds))));
  };
  const std::optional<unsigned> chosen = commons_.options.read_depth;
  const std::uint32_t most =
      depth_within({device.max_qp_rd_atom, std::bit_ceil(chosen.value_or(link::max_read_depth))});
  if (hello.depth_explicit && hello.read_depth > most) {
    answer.verdict = Verdict::depth;
    answer.value = most;
    return;
  }
  // Unless someone asks for more, a full server stays within what the whole device serves.
  const std::uint64_t share = chosen || hello.depth_explicit ? most : device.max_res_rd_atom / budget_.max_clients;
  answer.read_depth = depth_within({hello.read_depth, most, share});
  answer.server_read_depth = depth_within({hello.served_depth, device.max_qp_init_rd_atom, Budget::send_slots / 2});
}

void Reception::note_refusal(const Admission& admission) {
  const auto note = [&](std::uint64_t ServerCounters::*counter, std::string_view reason) {
    counters_.add(counter);
    log(LogLevel::warning, "refused {}: {}", admission.caller->peer_address().to_string(), reason);
  };
  switch (admission.answer.verdict) {
    case Verdict::welcome:
    case Verdict::challenge:
      return;
    case Verdict::full:
      return note(&ServerCounters::refused_full, "server full; raise max_clients");
    case Verdict::needs_token:
      return note(&ServerCounters::refused_unauthenticated, "it has no token");
    case Verdict::has_no_token:
      return note(&ServerCounters::refused_unauthenticated, "it has a token, and this server has none");
    case Verdict::bad_proof:
      return note(&ServerCounters::refused_unauthenticated, "its proof of the token is wrong, or was used before");
    case Verdict::depth:
      return note(&ServerCounters::refused_other, "it insists on a higher read depth than this server gives");
    case Verdict::wrong_version:
      return note(&ServerCounters::refused_other, "it isn't Longarm, or is of another wire version");
    case Verdict::no_resources:
      return note(&ServerCounters::refused_other, "the server is out of resources");
  }
}

void Reception::describe(ServerStatus& status) const {
  status.uptime = std::chrono::duration_cast<Duration>(Clock::now() - started_);
  commons_.roster.describe(status);
  counters_.add_to(status.counters);
  listeners_.describe(status);
  for (const auto& worker : workers_) worker->describe(status);
}

}  // namespace longarm::detail
