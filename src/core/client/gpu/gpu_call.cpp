#include "client/gpu/gpu_call.hpp"

#include "client/request/call_task.hpp"

namespace longarm::detail {

Task& GpuCall::launch(Peer& peer, std::string_view method, ConstBytes args, const CallOptions& options) {
  peer.check_open();
  CallTask::check_input_size(peer, options.input.size());
  auto& call = peer.scheduler().make<GpuCall>(peer, method, args, options);
  try {
    call.input_ = call.admit(options.input);
    call.output_ = call.admit(options.output);
  } catch (const Error& error) {
    call.fail(error);
    return call;
  }
  return call.start(peer.gpu_calls());
}

GpuCall::GpuCall(Peer& peer, std::string_view method, ConstBytes args, const CallOptions& options)
    : FencedTask(peer, options.timeout),
      method_(method),
      args_(args.text()),
      given_output_(options.output),
      timeout_follows_progress_(options.timeout_follows_progress) {}

void GpuCall::advance() {
  if (phase_ == Phase::waiting) {
    phase_ = Phase::fetching_input;
    const Bytes input = on_host(input_);
    sent_ = {.input = input,
             .output = on_host(output_.first(std::min<std::uint64_t>(output_.size(), peer().max_payload()))),
             .timeout = timeout(),
             .timeout_follows_progress = timeout_follows_progress_};
    if (is_on_gpu(input_)) return copy(input, input_);
  }
  if (phase_ == Phase::fetching_input) return call();
  if (phase_ == Phase::calling) return take_reply();
  end();
}

Bytes GpuCall::on_host(Bytes bytes) {
  if (!is_on_gpu(bytes)) return bytes;
  return {host_copies_.emplace_back(std::make_unique_for_overwrite<std::byte[]>(bytes.size())).get(), bytes.size()};
}

void GpuCall::copy(Bytes to, ConstBytes from) {
  step_.start(
      peer().network().context().copiers(), scheduler().loop(),
      [to, from](const std::atomic<bool>& /*stopping*/) { copy_bytes(to, from); },
      [this](const std::optional<Error>& failure) { failure ? give_up(*failure) : advance_soon(); });
}

void GpuCall::call() {
  auto& inner = peer().start_request<CallTask>(method_, args_, sent_);
  inner.started = started();
  inner.observer = this;
  inner_ = &inner;
  phase_ = Phase::calling;
}

void GpuCall::take_reply() {
  if (!inner_->ended()) return;
  if (inner_->error) return fail(*inner_->error);
  inner_->move_value(&reply_);
  const Bytes arrived = reply_->output;
  reply_->output = given_output_.first(arrived.size());
  phase_ = Phase::delivering_output;
  is_on_gpu(output_) && !arrived.empty() ? copy(output_.first(arrived.size()), arrived) : end();
}

void GpuCall::stop(const Error& why, Duration grace) {
  if (phase_ == Phase::calling) {
    inner_->give_up(why, grace);
    if (!inner_->ended()) return;
    if (inner_->error) return fail(*inner_->error);
  }
  step_.stop(why);
  fail(RequestTask::with_fate(why, phase_ >= Phase::calling));
}

void GpuCall::on_end() {
  if (inner_ != nullptr) scheduler().destroy(*std::exchange(inner_, nullptr));
  host_copies_.clear();
  FencedTask::on_end();
}

}  // namespace longarm::detail
