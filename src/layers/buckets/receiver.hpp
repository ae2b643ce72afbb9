#pragma once

#include "buckets/calls.hpp"
#include "buckets/index.hpp"

namespace longarm::buckets {

/// What the uploads of one bucket share.
struct HostedBucket {
  HostedBucket(Server& its_server, std::shared_ptr<Ledger> its_ledger, std::unique_ptr<Storage> its_storage);

  /// `inner` is a name within the bucket. Throws `invalid_argument` or `access_denied`.
  void check_right(const Call& call, const std::string& inner, bool is_folder, Access access) const;

  const std::shared_ptr<Ledger> ledger;
  const std::string name;
  const ServerNames server;
  const std::unique_ptr<Storage> storage;
  Index index;
};

/// One open upload, on the server. Thread-safe.
class Receiver {
 public:
  Receiver(HostedBucket& bucket, std::string name, bool is_folder, std::uint64_t room);

  /// Takes a call with its number. Whichever thread brings the next in order runs all that are due, and answers them.
  /// `on_end` is called before the answer to a commit, or to a failure that ends the upload.
  void take(std::uint64_t number, Call call, const std::function<void()>& on_end);

 private:
  /// Returns whether the upload goes on.
  bool run(Call call, const std::function<void()>& on_end);
  void reserve(std::uint64_t bytes);
  void read_records(wire::Reader in);
  void start_file(wire::Reader& in);
  void keep_file(wire::Reader& in);
  /// Ends the present file, and checks the next one's name.
  std::string next_name(wire::Reader& in);
  void append(ConstBytes bytes);
  void end_file();
  bool commit(const Call& call, bool only_if_new);

  HostedBucket& bucket_;
  const std::string name_;
  const bool is_folder_;

  std::mutex mutex_;
  std::map<std::uint64_t, Call> early_;
  std::uint64_t next_ = 0;
  bool is_running_ = false;  // Also once it has ended.

  // For the thread that runs the calls.
  struct OpenFile {
    std::string name;
    std::shared_ptr<Contents> contents;
    std::unique_ptr<Draft> draft;
    std::uint64_t size = 0;
  };
  std::optional<Room> room_;
  std::optional<OpenFile> open_;
  Files files_;
};

}  // namespace longarm::buckets
