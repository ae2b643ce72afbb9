#include "weights/subscriber.hpp"

#include "base/fork.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "base/waiting.hpp"
#include "weights/tensor_memory.hpp"
#include "weights/version_hold.hpp"

namespace longarm::weights {
namespace {

ClientOptions options_for_subscriber(ClientOptions options) {
  options.shared = true;            // So that another thread can close it.
  options.wait_for_server = false;  // So that a read from a dead rank fails at once.
  return options;
}

std::shared_ptr<const std::vector<Tensor>> checked_copy(std::span<const Tensor> tensors) {
  for (const Tensor& tensor : tensors) Slice(tensor).check();
  return std::make_shared<const std::vector<Tensor>>(tensors.begin(), tensors.end());
}

const Stamp& stamp_of(const VersionRecord& version) { return version.files.front()->stamp; }

}  // namespace

Subscriber::Subscriber(const Client& client, std::string_view location, std::span<const Tensor> tensors,
                       const SubscriberOptions& options)
    : options_(options),
      client_(options_for_subscriber(client.options())),
      watch_(std::make_shared<VersionWatch>(client_, location, Duration::max())),
      tensors_(checked_copy(tensors)),
      thread_(start_thread("longarm-update", [this] { run(); })) {}

Subscriber::~Subscriber() {
  close();
  thread_.join();
}

std::unique_lock<std::mutex> Subscriber::lock_for_program() {
  if (forked_since(born_))
    fail(Errc::invalid_argument, "a subscriber can't be used in a forked child; make a new one there");
  return std::unique_lock(mutex_);
}

void Subscriber::close() {
  if (forked_since(born_)) return;
  std::unique_lock lock(mutex_);
  closed_ = true;
  pending_.reset();
  lock.unlock();
  changed_.notify_all();
  client_.close();
}

void Subscriber::check_open() const {
  if (closed_) fail(Errc::closed, "this subscriber has been closed");
}

bool Subscriber::wait(Duration timeout) {
  std::unique_lock lock = lock_for_program();
  const auto has_news = [this] { return pending_ || mistake_ || closed_; };
  if (!has_news() && replacing_ == Replacing::yes) replacing_ = Replacing::missed;
  return timeout > 0ms ? changed_.wait_until(lock, deadline_after(Clock::now(), timeout), has_news) : has_news();
}

std::shared_ptr<VersionRecord> Subscriber::apply() {
  if (!wait(0ms)) return nullptr;
  const std::lock_guard lock(mutex_);
  check_open();
  if (mistake_) throw Error(*std::exchange(mistake_, {}));
  if (pending_ && !pending_->is_whole() && fingerprints() != fingerprints_) {
    log(LogLevel::info, "the tensors of {} have been written by someone else, so all are read again",
        quote(watch_->name()));
    forget_locked();
  }
  if (!pending_) return nullptr;
  try {
    pending_->apply(*tensors_, helpers_);
    fingerprints_ = fingerprints();
  } catch (...) {
    forget_locked();  // Only a GPU's failure, or a lack of memory, gets here.
    throw;
  }
  const bool was_first = !std::exchange(applied_, fetched_);
  if (!was_first) spent_ = std::move(pending_);
  pending_.reset();
  replacing_ = Replacing::no;
  changed_.notify_all();
  return applied_;
}

std::vector<std::string> Subscriber::fingerprints() const {
  std::vector<std::string> all;
  all.reserve(tensors_->size());
  for (const Tensor& tensor : *tensors_) all.push_back(fingerprint_of(tensor, options_.reports_writes));
  return all;
}

void Subscriber::set_tensors(std::span<const Tensor> tensors) {
  const Tensors given = checked_copy(tensors);
  const std::unique_lock lock = lock_for_program();
  check_open();
  const auto is_alike = [](const Tensor& one, const Tensor& other) { return Slice(one).describes(other); };
  const auto is_in_place = [](const Tensor& one, const Tensor& other) {
    return plain_address(one.bytes) == plain_address(other.bytes);
  };
  const bool alike = std::ranges::equal(*tensors_, tensors, is_alike) &&
                     find_overlap_groups(*tensors_) == find_overlap_groups(tensors);
  if (!alike) {
    ++layout_;
    pending_.reset();
  }
  if (!alike || !std::ranges::equal(*tensors_, tensors, is_in_place)) forget_locked();
  tensors_ = given;
}

void Subscriber::forget() {
  const std::unique_lock lock = lock_for_program();
  check_open();
  forget_locked();
}

void Subscriber::forget_locked() {
  applied_.reset();
  if (pending_ && pending_->is_whole()) return;
  pending_.reset();
  fetched_.reset();
  must_refetch_ = true;
  changed_.notify_all();
}

void Subscriber::run() {
  for (std::unique_lock lock(mutex_); !closed_; lock.lock()) {
    lock.unlock();
    try {
      fetch(await_version());
    } catch (...) {
      note_failure(current_error("a subscriber"));
    }
  }
  spare_ = {};
}

void Subscriber::note_failure(const Error& error) {
  std::unique_lock lock(mutex_);
  if (closed_) return;
  if (error.origin() == Origin::caller || error.errc() == Errc::corrupt) {
    mistake_ = error;
    changed_.notify_all();
    changed_.wait_for(lock, 500ms, [this] { return closed_ || must_refetch_; });
    return;
  }
  log(LogLevel::debug, "trying {} again: {}", quote(watch_->name()), error.what());
  is_slow_ = is_slow_ || error.errc() == Errc::stale || error.errc() == Errc::connection_lost;
  must_refetch_ = true;
}

std::shared_ptr<Loader> Subscriber::await_version() {
  for (Operation<std::shared_ptr<Loader>> next;;) {
    std::unique_lock lock(mutex_);
    const bool again = std::exchange(must_refetch_, false);
    std::optional<Update> spent = std::exchange(spent_, {});
    lock.unlock();
    if (spent) spare_ = std::move(spent->memory.back());
    spent.reset();
    if (again) {
      next = {};
      watch_->offer_again();
    }
    if (next.done()) next = watch_->next(true);
    if (next.wait_for(50ms)) return next.wait();
  }
}

void Subscriber::fetch(std::shared_ptr<Loader> loader) {
  std::unique_lock lock(mutex_);
  const Tensors tensors = tensors_;
  const std::uint64_t layout = layout_;
  const std::shared_ptr<VersionRecord> base = fetched_;
  lock.unlock();
  const Stamp newest = stamp_of(*loader->version());
  const bool has_base = base && stamp_of(*base).run == newest.run;
  if (has_base && stamp_of(*base).version >= newest.version) return;
  if (has_base && stamp_of(*base).version + 1 == newest.version) is_slow_ = false;

  std::optional<HeldVersion> hold;
  if (is_slow_) {
    watch_->close_files();
    const std::uint64_t least =
        std::max(has_base ? stamp_of(*base).version + 1 : 1, newest.run == last_.run ? last_.version : 1);
    const std::uint64_t held = hold.emplace(watch_->name(), loader->servers()).acquire(newest.version, least).wait();
    if (held != 0 && held != newest.version) {
      loader = watch_->open_kept(*loader, held).wait();
      watch_->offer_again();
    }
  }
  UpdateFetch fetching(loader, watch_->name(), base, *tensors, options_.convert);
  fetching.read_patches().wait();
  if (!make_room(fetching.size())) return;
  Update update = fetching.finish(take_memory(fetching.unpatched_size())).wait();

  lock.lock();
  if (closed_ || layout != layout_ || (fetched_ != base && !update.is_whole())) return;
  pending_ ? pending_->append(std::move(update)) : void(pending_ = std::move(update));
  fetched_ = loader->version();
  last_ = stamp_of(*fetched_);
  mistake_.reset();
  changed_.notify_all();
  lock.unlock();
}

/// Returns false if the pending update has had to go, so that the next must be fetched from further back.
bool Subscriber::make_room(std::uint64_t size) {
  std::unique_lock lock(mutex_);
  std::uint64_t whole = 0;
  for (const Tensor& tensor : *tensors_) whole += packed_size_of(tensor);
  if (!pending_ || pending_->size + size <= whole + std::max(whole / 4, 16_MiB)) return true;
  changed_.wait(lock, [this] { return replacing_ != Replacing::missed || !pending_; });
  must_refetch_ = true;
  if (!pending_) return false;
  spent_ = std::exchange(pending_, {});
  fetched_ = applied_;
  replacing_ = Replacing::yes;
  return false;
}

Mapping Subscriber::take_memory(std::uint64_t size) {
  Mapping spare = std::move(spare_);
  if (spare.bytes().size() == size) return spare;
  spare = {};
  return Mapping::anonymous(size);
}

}  // namespace longarm::weights
