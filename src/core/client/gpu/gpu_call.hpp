#pragma once

#include <longarm/call.hpp>

#include "client/gpu/fenced_task.hpp"
#include "client/task/helper_step.hpp"

namespace longarm::detail {

/// A call with a payload on a GPU. The server takes a payload when it is ready to, so the whole waits in host memory.
class GpuCall final : public FencedTask {
 public:
  /// Needs an Entry.
  static Task& launch(Peer& peer, std::string_view method, ConstBytes args, const CallOptions& options);

  GpuCall(Peer& peer, std::string_view method, ConstBytes args, const CallOptions& options);

 private:
  enum class Phase : std::uint8_t { waiting, fetching_input, calling, delivering_output };

  void advance() override;
  void stop(const Error& why, Duration grace) override;
  void on_end() override;
  void move_value(void* slot) override { put_value(slot, std::move(*reply_)); }

  /// `bytes`, or host memory in their place.
  Bytes on_host(Bytes bytes);
  /// Then advances.
  void copy(Bytes to, ConstBytes from);
  void call();
  void take_reply();

  std::string method_;
  std::string args_;
  Bytes given_output_;
  bool timeout_follows_progress_;
  Bytes input_;  // These two are settled.
  Bytes output_;
  CallOptions sent_;
  std::vector<std::unique_ptr<std::byte[]>> host_copies_;

  Phase phase_ = Phase::waiting;
  HelperStep step_;
  Task* inner_ = nullptr;
  std::optional<Reply> reply_;
};

}  // namespace longarm::detail
