#pragma once

#include <deque>
#include <longarm/coroutine.hpp>

#include "buckets/calls.hpp"

namespace longarm::buckets {

/// A name in a bucket, split at its first slash.
struct Place {
  std::string bucket;
  std::string inner;

  /// Throws `invalid_argument`.
  static Place of(std::string_view name);
};

/// A call to a bucket, with errors that speak of the bucket.
Operation<Reply> ask(Connection server, std::string bucket, std::string args, CallOptions options = {});

/// One upload, on the client: a stream of numbered calls. Small things are packed into batches of records, and large
/// ones go from where they are. Only a coroutine that has its `Turn` uses the methods that return operations.
class Sender {
 public:
  /// Keeps other operations out. Unless it is finished, it drops the upload and all that is in flight.
  class Turn {
   public:
    /// Throws if another has it, or the upload has ended.
    explicit Turn(Sender& sender);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();
    void finish() { is_finished_ = true; }

   private:
    Sender& sender_;
    bool is_finished_ = false;
  };

  Sender(Connection server, Place place, bool is_folder);
  Sender(const Sender&) = delete;
  Sender& operator=(const Sender&) = delete;
  ~Sender() { drop(); }

  [[nodiscard]] Client client() const { return server_.client(); }
  [[nodiscard]] bool is_folder() const { return is_folder_; }

  Operation<void> begin(std::uint64_t room);
  Operation<void> start_file(std::string name, std::uint64_t likely_size, bool executable);
  Operation<void> keep_file(std::string name, std::string digest);
  /// Ends when the pieces are no longer needed.
  Operation<void> append(std::vector<ConstBytes> pieces);
  /// Appends what `read(Bytes)` puts straight into a batch, and gives that count.
  Operation<std::size_t> append_from(std::function<std::size_t(Bytes)> read, std::uint64_t most);
  Operation<bool> commit(bool only_if_new = false);

  /// Ends the upload here, and gives the call that tells the server, unless that is needless.
  std::optional<Operation<Reply>> abort();

 private:
  struct InFlight {
    std::string batch;
    Operation<Reply> call{};
  };

  void drop() noexcept;
  void check_open() const;
  void check_name(const std::string& name) const;
  void count_data(std::uint64_t size);
  [[nodiscard]] std::string next_args(Request request);
  /// Sends the batch unless it has room for this much more.
  Operation<void> make_space(std::size_t size);
  Operation<void> send_batch();
  /// Ends when the server has reserved room for all that has been counted.
  Operation<void> reserve();
  Operation<void> wait_until_in_flight(std::size_t most);

  Connection server_;
  Place place_;
  bool is_folder_;
  std::uint64_t id_;
  std::size_t batch_limit_;
  const char* ended_ = nullptr;  // How.
  bool has_turn_ = false;
  std::uint64_t calls_ = 0;
  std::uint64_t files_ = 0;
  std::optional<std::uint64_t> file_size_;
  std::uint64_t needed_ = 0;
  std::uint64_t reserved_ = 0;
  std::string batch_;
  std::string spare_batch_;
  std::deque<InFlight> in_flight_;
};

}  // namespace longarm::buckets
