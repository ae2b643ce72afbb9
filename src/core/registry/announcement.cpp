#include "registry/announcement.hpp"

#include <utility>
#include "base/at_exit.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "registry/entry.hpp"
#include "registry/hosted/writer.hpp"

namespace longarm::registry {

void Announcement::start(const ServiceInfo& entry) {
  check_service_name(entry.name);
  std::unique_lock lock(mutex_);
  entry_ = {entry.name, entry.server_id, entry.addresses, std::move(entry_.labels)};
  lock.unlock();
  writer_ = registry_ ? registry_->writer_for(entry) : hosted::make_writer(entry, [this] { return client_options(); });
  try {
    write();
  } catch (const Error& error) {
    if (error.errc() != Errc::registry || (registry_ && !registry_->may_be_down())) throw;
    warn(error);
  }
  lock.lock();
  ticker_ = std::make_unique<Ticker>("longarm-renew", writer_->pause(), [this] {
    write_or_warn();
    return writer_->pause();
  });
  if (tried_revision_ != revision_) ticker_->wake();
}

void Announcement::stop() {
  std::unique_lock lock(mutex_);
  ended_ = true;
  std::unique_ptr<Ticker> ticker = std::move(ticker_);
  tried_.notify_all();
  lock.unlock();
  ticker.reset();
  writer_.reset();
}

void Announcement::set_label(std::string_view key, std::string_view value) {
  constexpr std::size_t most_bytes = 8_KiB;
  if (printable(key) != key || printable(value) != value)
    fail(Errc::invalid_argument, "label {} must be printable UTF-8", quote(key));
  const std::lock_guard lock(mutex_);
  auto labels = entry_.labels;
  labels[std::string(key)] = value;
  std::size_t bytes = 0;
  for (const auto& [its_key, its_value] : labels) bytes += encoded_label_size(its_key, its_value);
  if (bytes > most_bytes)
    fail(Errc::too_large, "a server's labels would take {} bytes, but the limit is {}", bytes, most_bytes);
  if (std::exchange(entry_.labels, labels) == labels) return;
  ++revision_;
  if (ticker_) ticker_->wake();
}

void Announcement::flush() {
  std::unique_lock lock(mutex_);
  tried_.wait(lock, [this, wanted = revision_] { return !ticker_ || tried_revision_ >= wanted; });
}

RegistryLease Announcement::lease() const {
  const std::lock_guard lock(mutex_);
  return {lease_.term(), ended_ ? Duration() : std::chrono::floor<Duration>(lease_.left(LeaseClock::now())), ended_};
}

void Announcement::set_client_options(ClientOptions options) {
  const std::lock_guard lock(mutex_);
  client_options_ = std::move(options);
}

ClientOptions Announcement::client_options() const {
  const std::lock_guard lock(mutex_);
  return client_options_;
}

void Announcement::write() {
  std::uint64_t revision = 0;
  const AtExit note_try([&] {
    const std::lock_guard lock(mutex_);
    tried_revision_ = revision;
    tried_.notify_all();
  });
  for (Lease::Write kind = Lease::Write::renew; kind == Lease::Write::renew;) {
    std::unique_lock lock(mutex_);
    revision = revision_;
    const ServiceInfo entry = entry_;
    kind = lease_.begin_write(LeaseClock::now());
    lock.unlock();
    if (kind == Lease::Write::create) writer_->create(entry);
    const bool found = kind == Lease::Write::create || writer_->renew(entry);
    lock.lock();
    lease_.end_write(LeaseClock::now(), found);
    if (lease_.left(LeaseClock::now()) > 0s) return;
  }
}

void Announcement::write_or_warn() {
  try {
    write();
    if (std::exchange(failing_, false)) log(LogLevel::info, "service {} is registered again", entry_.name);
  } catch (const std::exception& error) {
    warn(error);
  }
}

void Announcement::warn(const std::exception& error) {
  if (!std::exchange(failing_, true))
    log(LogLevel::warning, "cannot keep service {} registered, and will keep trying: {}", entry_.name, error.what());
}

}  // namespace longarm::registry

namespace longarm {

void RegistryEntry::set_label(std::string_view key, std::string_view value) const {
  announcement_->set_label(key, value);
}

void RegistryEntry::flush() const { announcement_->flush(); }

RegistryLease RegistryEntry::lease() const { return announcement_->lease(); }

ClientOptions RegistryEntry::client_options() const { return announcement_->client_options(); }

}  // namespace longarm
