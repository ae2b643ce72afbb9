// The public classes.

#include <longarm/weights.hpp>

#include "base/digest.hpp"
#include "base/fork.hpp"
#include "base/waiting.hpp"
#include "weights/checkpoint.hpp"
#include "weights/publisher.hpp"
#include "weights/subscriber.hpp"
#include "weights/version_watch.hpp"

namespace longarm {

std::uint64_t WeightsVersion::number() const { return record_ ? record_->files.front()->stamp.version : 0; }

std::string WeightsVersion::run() const { return record_ ? record_->files.front()->stamp.run : std::string(); }

std::string WeightsVersion::id() const {
  if (!record_) return {};
  Digest digest;
  for (const auto& file : record_->files) digest.add(file->identity + '/');
  return digest.text();
}

Weights::Weights(const Client& client, std::string_view location, const WeightsOptions& options)
    : Weights(wait_calling(options.while_waiting, async_open(client, location, options))) {}

Operation<Weights> Weights::async_open(const Client& client, std::string_view location, const WeightsOptions& options) {
  const Client own = client;
  const std::string where(location);
  const WeightsOptions given = options;
  const OpenOptions opening{.wait = options.wait, .timeout = options.timeout};
  Result<std::shared_ptr<weights::Loader>> found = co_await weights::open_checkpoint(own, where, opening).as_result();
  // A publisher may drop a version while it is being opened, and reset the connection to do so.
  if (!found && (found.error().errc() == Errc::stale || found.error().errc() == Errc::connection_lost))
    found = co_await weights::open_checkpoint(own, where, opening).as_result();
  std::shared_ptr<weights::Loader> loader = found.value();
  if (!loader) {
    const auto watch = std::make_shared<weights::VersionWatch>(own, where, given.timeout);
    loader = co_await watch->next(given.wait);
  }
  co_return Weights(std::move(loader), given.while_waiting);
}

const Client& Weights::client() const { return loader_->client(); }

const std::vector<TensorInfo>& Weights::tensors() const { return loader_->catalog().tensors(); }

const TensorInfo& Weights::tensor(std::string_view name) const { return tensors()[loader_->catalog().at(name)]; }

const std::map<std::string, std::string>& Weights::metadata() const { return loader_->metadata(); }

WeightsVersion Weights::version() const {
  WeightsVersion version;
  version.record_ = loader_->version();
  return version;
}

Transport Weights::transport() const { return loader_->transport(); }

std::vector<std::size_t> Weights::load_into(std::span<const Tensor> tensors, const LoadOptions& options) const {
  return wait_calling(while_waiting_, async_load_into(tensors, options));
}

Operation<std::vector<std::size_t>> Weights::async_load_into(std::span<const Tensor> tensors,
                                                             const LoadOptions& options) const {
  return loader_->load({tensors.begin(), tensors.end()},
                       {options.changed_since.record_, {options.timeout}, options.convert});
}

std::shared_ptr<std::byte> Weights::view(std::string_view name) const { return loader_->view(name); }

void Weights::close() const { loader_->close(); }

WeightsFollower::WeightsFollower(const Client& client, std::string_view location, const WeightsOptions& options)
    : watch_(make_process_owned<weights::VersionWatch>(client, location, options.timeout)),
      while_waiting_(options.while_waiting) {}

const Client& WeightsFollower::client() const { return watch_->client(); }

Weights WeightsFollower::next() { return wait_calling(while_waiting_, async_next()); }

Operation<Weights> WeightsFollower::async_next() {
  const std::function<void()> while_waiting = while_waiting_;
  std::shared_ptr<weights::Loader> loader = co_await watch_->next(true);
  co_return Weights(std::move(loader), while_waiting);
}

WeightsSubscriber::WeightsSubscriber(const Client& client, std::string_view location, std::span<const Tensor> tensors,
                                     const SubscriberOptions& options)
    : subscriber_(make_process_owned<weights::Subscriber>(client, location, tensors, options)) {}

bool WeightsSubscriber::wait(Duration timeout) const { return subscriber_->wait(timeout); }

std::optional<WeightsVersion> WeightsSubscriber::apply() const {
  WeightsVersion version;
  version.record_ = subscriber_->apply();
  return version.record_ ? std::optional(version) : std::nullopt;
}

void WeightsSubscriber::set_tensors(std::span<const Tensor> tensors) const { subscriber_->set_tensors(tensors); }

void WeightsSubscriber::forget() const { subscriber_->forget(); }

void WeightsSubscriber::close() const { subscriber_->close(); }

WeightsPublisher::WeightsPublisher(Server& server, std::string_view name, const PublisherOptions& options)
    : publisher_(make_process_owned<weights::Publisher>(server, name, options)) {}

std::uint64_t WeightsPublisher::publish(std::span<const ConstTensor> tensors, const PublishOptions& options) {
  return publisher_->publish(tensors, options);
}

void WeightsPublisher::close() { publisher_->close(); }

}  // namespace longarm
