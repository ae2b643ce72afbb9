#pragma once
// Requests that the server's CPU carries out: calls and atomics.

#include "base/text.hpp"
#include "client/open_region.hpp"
#include "client/request/payload_keys.hpp"
#include "client/request/request_queue.hpp"

namespace longarm::detail {

class CallTask : public Request {
 public:
  /// The method and the arguments have been checked.
  CallTask(Engine& engine, std::shared_ptr<Peer> its_peer, std::string_view method, ConstBytes args,
           const CallOptions& options);

  Reply reply;

 protected:
  /// The server has answered, and every key is dead. `needed` is the output's size, if it didn't fit.
  virtual void conclude(std::uint64_t /*needed*/) { end(); }

  Bytes space_;

 private:
  bool prepare(link::Channel& channel, DeviceQueues& queues) override;
  void encode(wire::Writer& out) const override;
  void on_reply(wire::Reader& in) override;
  void on_refusal(const Error& refusal, std::uint64_t needed) override;
  void finish(link::Channel& channel) override;
  void before_reset() override { keys_.destroy_windows(); }
  void on_lost(const Error& why) override;
  bool withdraw() override;
  void on_end() override;
  [[nodiscard]] std::string activity() const override;

  void on_answer();
  void settle();

  ConstBytes input_;
  std::uint64_t space_offered_ = 0;
  std::array<Lease*, 2> leases_{};
  PayloadKeys keys_;
  bool answered_ = false;
  std::optional<Error> refusal_;
  std::uint64_t needed_ = 0;
  std::string_view method_;
  ConstBytes args_;
  std::array<char, max_name_size + max_args_size> copies_;  // Of those two.
};

/// A built-in call whose output is of unknown size. It asks again with more space if it must.
class ReportTask final : public CallTask {
 public:
  ReportTask(Engine& engine, std::shared_ptr<Peer> its_peer, std::string_view method, std::optional<Duration> limit);

 private:
  void conclude(std::uint64_t needed) override;

  std::vector<std::byte> storage_;
};

class AtomicTask final : public Request {
 public:
  AtomicTask(Engine& engine, std::shared_ptr<OpenRegion> region, const wire::AtomicRequest& request,
             std::optional<Duration> limit);

  std::uint64_t before = 0;

 private:
  bool prepare(link::Channel& channel, DeviceQueues& queues) override;
  void encode(wire::Writer& out) const override { request_.encode(out); }
  void on_reply(wire::Reader& in) override;
  bool withdraw() override;
  [[nodiscard]] std::string activity() const override;

  std::shared_ptr<OpenRegion> region_;
  wire::AtomicRequest request_;
};

}  // namespace longarm::detail
