// The public classes.

#include <longarm/weights.hpp>

#include "base/digest.hpp"
#include "base/fork.hpp"
#include "weights/checkpoint.hpp"
#include "weights/publisher.hpp"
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

Weights::Weights(const Client& client, std::string_view location, const WeightsOptions& options) {
  try {
    loader_ = weights::open_checkpoint(client, location, options);
  } catch (const Error& error) {
    // A publisher may drop a version while it is being opened, and reset the connection to do so.
    if (error.errc() != Errc::stale && error.errc() != Errc::connection_lost) throw;
    loader_ = weights::open_checkpoint(client, location, options);
  }
  if (!loader_) loader_ = weights::VersionWatch(client, location, options).next(options.wait);
}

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
  return loader_->load(tensors, options.changed_since.record_.get(), {.timeout = options.timeout});
}

std::shared_ptr<std::byte> Weights::view(std::string_view name) const { return loader_->view(name); }

void Weights::close() const { loader_->close(); }

WeightsFollower::WeightsFollower(const Client& client, std::string_view location, const WeightsOptions& options)
    : watch_(make_process_owned<weights::VersionWatch>(client, location, options)) {}

Weights WeightsFollower::next() { return Weights(watch_->next(true)); }

WeightsPublisher::WeightsPublisher(Server& server, std::string_view name, const PublisherOptions& options)
    : publisher_(make_process_owned<weights::Publisher>(server, name, options)) {}

std::uint64_t WeightsPublisher::publish(std::span<const ConstTensor> tensors, const PublishOptions& options) {
  return publisher_->publish(tensors, options);
}

void WeightsPublisher::close() { publisher_->close(); }

}  // namespace longarm
