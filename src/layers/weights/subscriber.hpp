#pragma once

#include <condition_variable>
#include <thread>

#include "base/fork.hpp"
#include "base/thread_pool.hpp"
#include "weights/update.hpp"
#include "weights/version_watch.hpp"

namespace longarm::weights {

/// What stands behind `WeightsSubscriber`. A thread of its own keeps an update pending, which leads from the version
/// that the tensors hold to the newest.
class Subscriber {
 public:
  Subscriber(const Client& client, std::string_view location, std::span<const Tensor> tensors,
             const SubscriberOptions& options);
  Subscriber(const Subscriber&) = delete;
  Subscriber& operator=(const Subscriber&) = delete;
  ~Subscriber();

  bool wait(Duration timeout);
  /// Null if nothing has arrived.
  std::shared_ptr<VersionRecord> apply();
  void set_tensors(std::span<const Tensor> tensors);
  void forget();
  void close();

 private:
  using Tensors = std::shared_ptr<const std::vector<Tensor>>;

  // The thread's.
  void run();
  std::shared_ptr<Loader> await_version();
  void fetch(std::shared_ptr<Loader> loader);
  bool make_room(std::uint64_t size);
  Mapping take_memory(std::uint64_t size);
  void note_failure(const Error& error);

  std::unique_lock<std::mutex> lock_for_program();

  // Under the lock.
  void check_open() const;
  void forget_locked();
  [[nodiscard]] std::vector<std::string> fingerprints() const;

  const unsigned born_ = fork_generation();
  const SubscriberOptions options_;
  const Client client_;
  const std::shared_ptr<VersionWatch> watch_;
  ThreadPool helpers_{"longarm-apply"};
  bool is_slow_ = false;  // Versions are dropped before it has read them.
  Stamp last_;            // Of the latest version that it has fetched. It never goes back from there.

  std::mutex mutex_;
  std::condition_variable changed_;
  Tensors tensors_;
  std::uint64_t layout_ = 0;                // Grows when they are described anew.
  std::shared_ptr<VersionRecord> applied_;  // Null if what they hold isn't known.
  std::vector<std::string> fingerprints_;   // From when that was applied.
  std::shared_ptr<VersionRecord> fetched_;  // Where `pending_` leads. With none, it is `applied_`.
  std::optional<Update> pending_;
  std::optional<Update> spent_;  // For the thread to free, or to use its memory again.
  std::optional<Error> mistake_;
  bool must_refetch_ = false;
  /// An update that nobody has applied makes way for a newer one, unless the program has come while that was under way.
  enum class Replacing : std::uint8_t { no, yes, missed } replacing_ = Replacing::no;
  bool closed_ = false;

  Mapping spare_;  // The thread's. It is kept while whole versions follow one another.
  std::thread thread_;
};

}  // namespace longarm::weights
