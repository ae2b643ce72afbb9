#pragma once
// Model weights in the safetensors format: loading slices of a checkpoint, publishing versions, and following them.

#include <functional>
#include <longarm/client.hpp>
#include <longarm/server.hpp>
#include <map>

namespace longarm {

namespace weights {
class Loader;
class Publisher;
class Subscriber;
class VersionWatch;
struct VersionRecord;
}  // namespace weights

/// One number for each dimension, from the outermost to the innermost.
using Shape = std::vector<std::uint64_t>;

struct TensorInfo {
  std::string name;
  std::string dtype;  ///< As in safetensors: "F32", "BF16", "I64" and so on.
  Shape shape;
  std::uint64_t size = 0;  ///< In bytes.
};

/// The program's own memory for a tensor, or for a slice of one.
///
/// Types smaller than a byte are packed. A slice of one must start and end its rows on whole bytes, and the last of
/// its `strides` is that of a byte.
template <class Memory>
struct BasicTensor {
  std::string name{};
  std::string dtype{};
  Shape shape{};  ///< Of what is in `bytes`.
  Memory bytes{};
  Shape strides{};  ///< In bytes. Empty means packed in row-major order.
  Shape start{};    ///< Where the slice begins in the whole tensor. Empty means that this is the whole tensor.
  Shape step{};     ///< For loading every nth index. Empty means every one.
  Shape whole{};    ///< The shape that the whole tensor must have. Empty means any that the slice fits in.
};
using Tensor = BasicTensor<Bytes>;
using ConstTensor = BasicTensor<ConstBytes>;

/// Says which weights were opened, and holds none of their memory.
class LONGARM_API WeightsVersion {
 public:
  WeightsVersion() = default;

  /// What `WeightsPublisher::publish` returned. 0 for a checkpoint.
  [[nodiscard]] std::uint64_t number() const;
  /// Differs each time that a trainer starts, as its numbers may not. Empty for a checkpoint.
  [[nodiscard]] std::string run() const;
  /// Equal for two openings, in any process, only if they have the same files.
  [[nodiscard]] std::string id() const;

 private:
  friend class Weights;
  friend class WeightsSubscriber;
  std::shared_ptr<weights::VersionRecord> record_;
};

struct WeightsOptions {
  /// Waits, up to the timeout, for the weights to be published by every rank.
  bool wait = false;
  /// For opening. Unset means the client's timeout.
  std::optional<Duration> timeout{};
  /// Called about 20 times a second by a thread that blocks in an open or a load. What it throws ends that.
  std::function<void()> while_waiting{};
};

struct LoadOptions {
  /// The version that the memory holds already. Tensors that are the same in both are hashed, and left alone if they do
  /// hold it.
  WeightsVersion changed_since{};
  /// Bounds the time without progress. Unset means the client's timeout.
  std::optional<Duration> timeout{};
  /// Lets a target have another floating-point type than its tensor. The values are rounded as torch does, and
  /// `changed_since` never skips them.
  bool convert = false;
};

/// A served checkpoint, or one version of a trainer's weights. Copies share it. On a shared client it works from any
/// number of threads.
class LONGARM_API Weights {
 public:
  /// `location` is `ADDRESS/NAME`: a safetensors file, a folder of them, or the name of a `WeightsPublisher`, which
  /// stands for its newest complete version. Throws `not_found`, or `corrupt` for files that break the format.
  Weights(const Client& client, std::string_view location, const WeightsOptions& options = {});

  static Operation<Weights> async_open(const Client& client, std::string_view location,
                                       const WeightsOptions& options = {});

  [[nodiscard]] const Client& client() const;
  /// Sorted by name.
  [[nodiscard]] const std::vector<TensorInfo>& tensors() const;
  /// Throws `not_found`.
  [[nodiscard]] const TensorInfo& tensor(std::string_view name) const;
  /// Throws `corrupt` if a trainer's ranks disagree on a value.
  [[nodiscard]] const std::map<std::string, std::string>& metadata() const;
  [[nodiscard]] WeightsVersion version() const;
  /// `local` if every file is read that way, and otherwise how the first other one is.
  [[nodiscard]] Transport transport() const;

  /// Fills the tensors, and returns the indexes of those that `changed_since` didn't skip.
  ///
  /// These are checked before the memory is touched: names, types and shapes; that ranks which have the same tensor
  /// agree; and that targets which share memory have sources that agree. Of tied tensors, only one need be served. It
  /// fails with `stale` once the publisher has dropped the version. After any failure but a check's, the memory's
  /// contents are unspecified.
  std::vector<std::size_t> load_into(std::span<const Tensor> tensors, const LoadOptions& options = {}) const;
  /// The descriptions are copied. Keep the memory alive and untouched until it ends.
  Operation<std::vector<std::size_t>> async_load_into(std::span<const Tensor> tensors,
                                                      const LoadOptions& options = {}) const;

  /// A checkpoint's tensor with no copy, as `RemoteRegion::view`; null if it is empty. Fails with `not_supported`
  /// unless the transport is `local`, and for a publisher's version, whose memory will be reused.
  [[nodiscard]] std::shared_ptr<std::byte> view(std::string_view name) const;

  /// Lets go of the servers' memory now, whatever copies remain. Later loads fail with `closed`; views stay.
  void close() const;

 private:
  friend class WeightsFollower;
  Weights(std::shared_ptr<weights::Loader> loader, std::function<void()> while_waiting)
      : loader_(std::move(loader)), while_waiting_(std::move(while_waiting)) {}

  std::shared_ptr<weights::Loader> loader_;
  std::function<void()> while_waiting_;
};

/// Gives a trainer's versions as they become complete. One thread at a time may use it.
class LONGARM_API WeightsFollower {
 public:
  /// Neither the trainer nor its servers need exist yet. `options.wait` is implied.
  WeightsFollower(const Client& client, std::string_view location, const WeightsOptions& options = {});

  /// The newest complete version, once that is not the one it gave last, or at once if a load from that one has failed.
  /// After `timed_out` it can be called again.
  [[nodiscard]] Weights next();
  /// One at a time.
  Operation<Weights> async_next();

  [[nodiscard]] const Client& client() const;

 private:
  std::shared_ptr<weights::VersionWatch> watch_;
  std::function<void()> while_waiting_;
};

struct SubscriberOptions {
  bool convert = false;  ///< As in `LoadOptions`.
  /// The program calls `forget` after anything else has written the tensors. Otherwise `apply` hashes them all to find
  /// out, which takes about as long as copying them.
  bool reports_writes = false;
};

/// Keeps tensors up with a trainer. It fetches on a thread and a client of its own, by patches where it can, and tries
/// again after any failure of a server or the network. Only `apply` touches the tensors. Every method is thread-safe.
class LONGARM_API WeightsSubscriber {
 public:
  /// It takes the client's options. Neither the trainer nor its servers need exist yet.
  WeightsSubscriber(const Client& client, std::string_view location, std::span<const Tensor> tensors,
                    const SubscriberOptions& options = {});

  /// Returns whether `apply` has something to do or to throw, as soon as it has.
  [[nodiscard]] bool wait(Duration timeout) const;
  /// Puts the version that has arrived into the tensors, whole, with no need of the network. If there is none, it
  /// leaves them as they are and gives nothing. It throws a mistake that the thread has found, such as a wrong name or
  /// type.
  std::optional<WeightsVersion> apply() const;
  /// For tensors that may have moved. If they have, everything is read again.
  void set_tensors(std::span<const Tensor> tensors) const;
  /// Says that the tensors no longer hold their version, so that everything is read again.
  void forget() const;
  void close() const;

 private:
  std::shared_ptr<weights::Subscriber> subscriber_;
};

struct PublisherOptions {
  unsigned rank = 0;
  unsigned world_size = 1;
  /// How many versions stay readable. It takes the memory of that many, and of two at least. A slow subscriber may hold
  /// one more, and the patches take up to half of one.
  unsigned keep = 2;
  /// Text that all ranks share, and that is new each time the trainer starts. If it is empty, rank 0 makes one up,
  /// and the others ask for it in their first `publish`.
  std::string run{};
  /// How long that waits for rank 0.
  Duration timeout = 60s;
  /// As in `WeightsOptions`.
  std::function<void()> while_waiting{};
  /// Tensors and metadata keys that each rank may have its own value for, such as running statistics. Readers get the
  /// lowest rank's. `*` and `?` work as in a shell.
  std::vector<std::string> may_differ{};
  /// Floats of 16 bits and more are cast to this type as they are copied. Empty leaves each as it is.
  std::string dtype{};
  /// Finds the elements that differ from the previous version, so that subscribers need read only those.
  bool patches = true;
};

struct PublishOptions {
  /// More than the last one, and the same on every rank. 0 means the last one plus one.
  std::uint64_t version = 0;
  std::map<std::string, std::string> metadata{};
};

/// Publishes one rank's share of each version of a model. Every method is thread-safe.
///
/// The server must outlive it, and goes on serving the versions until `close`, or until another publisher of the same
/// name and rank publishes.
class LONGARM_API WeightsPublisher {
 public:
  WeightsPublisher(Server& server, std::string_view name, const PublisherOptions& options = {});

  /// Copies the tensors, and returns the version's number. The oldest version is dropped, and its readers get `stale`.
  std::uint64_t publish(std::span<const ConstTensor> tensors, const PublishOptions& options = {});

  /// Drops every version, and frees the memory.
  void close();

 private:
  std::shared_ptr<weights::Publisher> publisher_;
};

}  // namespace longarm
