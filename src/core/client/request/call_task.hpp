#pragma once
// Requests that the server's CPU carries out: calls and atomics.

#include <longarm/call.hpp>

#include "base/text.hpp"
#include "client/open_region.hpp"
#include "client/request/payload_keys.hpp"
#include "client/request/request.hpp"
#include "wire/reports.hpp"

namespace longarm::detail {

class CallTask : public RequestTask {
 public:
  /// The method and the arguments have been checked.
  CallTask(Peer& its_peer, std::string_view method, ConstBytes args, const CallOptions& options);

  /// Throws `too_large`.
  static void check_input_size(const Peer& server, std::uint64_t size);

 protected:
  /// Whether this refusal is no outcome, but a reason to ask again.
  [[nodiscard]] virtual bool can_mend(const Error& /*refusal*/) const { return false; }
  /// Every key is dead.
  virtual void mend(const Error& /*refusal*/) {}

  Bytes space_;
  Reply reply_;

 private:
  void move_value(void* slot) override { put_value(slot, std::move(reply_)); }
  bool prepare(queues::Channel& channel, DeviceQueues& queues) override;
  void encode(wire::Writer& out) const override;
  void offer_input(queues::Channel& channel) override { keys_.offer_input(channel); }
  void on_reply(wire::Reader& in) override;
  void on_refusal(const Error& refusal) override;
  void finish(queues::Channel& channel) override;
  void before_reset() override { keys_.destroy_windows(); }
  void on_lost(const Error& why) override;
  bool withdraw() override;
  void on_end() override;
  [[nodiscard]] std::string activity() const override;

  void on_answer();
  void settle();

  ConstBytes input_;
  std::uint64_t space_offered_ = 0;
  std::array<PinLease*, 2> leases_{};
  PayloadKeys keys_;
  bool answered_ = false;
  std::optional<Error> refusal_;
  std::string_view method_;
  ConstBytes args_;
  std::array<char, max_name_size + max_args_size> copies_;  // Of those two.
};

/// A built-in call whose output is of unknown size. It asks again with more space if it must.
class ReportTask : public CallTask {
 public:
  ReportTask(Peer& its_peer, std::string_view method, ConstBytes args, std::uint64_t likely_size,
             std::optional<Duration> limit);

 private:
  [[nodiscard]] bool can_mend(const Error& refusal) const override;
  void mend(const Error& refusal) override;

  std::vector<std::byte> storage_;
};

/// A report, and the function that decodes it.
template <auto decode>
class DecodedReport final : public ReportTask {
 public:
  using ReportTask::ReportTask;

 private:
  void move_value(void* slot) override { put_value(slot, decode(reply_.output)); }
};

using ListingTask = DecodedReport<wire::decode_regions>;
using StatusTask = DecodedReport<wire::decode_status>;

class AtomicTask final : public RequestTask {
 public:
  AtomicTask(Peer& its_peer, std::shared_ptr<OpenRegion> region, const wire::AtomicRequest& request,
             std::optional<Duration> limit);

  void succeed(std::uint64_t before);

 private:
  void move_value(void* slot) override { put_value(slot, before_); }
  [[nodiscard]] bool uses(const OpenRegion& region) const override { return region_.get() == &region; }
  bool prepare(queues::Channel& channel, DeviceQueues& queues) override;
  void encode(wire::Writer& out) const override { request_.encode(out); }
  void on_reply(wire::Reader& in) override;
  bool withdraw() override;
  [[nodiscard]] std::string activity() const override;

  std::shared_ptr<OpenRegion> region_;
  wire::AtomicRequest request_;
  std::uint64_t before_ = 0;
};

}  // namespace longarm::detail
