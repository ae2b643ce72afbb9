#pragma once

#include "store/core.hpp"

namespace longarm::store {

/// One operation on any number of keys. It sends each to its server, all servers at once, and again if need be.
class Job {
 public:
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  [[nodiscard]] const Client& client() const { return core.client(); }
  Operation<void> run();

 protected:
  /// A key's index in the job.
  using Item = std::size_t;

  /// `writes` says whether a key that no server takes is an error, or a miss.
  Job(Core& its_core, bool writes) : core(its_core), writes_(writes) {}
  ~Job() = default;

  /// Null if the item needs no further server.
  [[nodiscard]] virtual std::shared_ptr<ServerLink> choose_server(Item item) = 0;
  /// Takes the items to one server. Those that aren't `done` afterwards are tried again.
  virtual Operation<void> send(ServerLink& server, OpenStore& store, std::span<const Item> items) = 0;

  Core& core;
  std::vector<bool> done;         ///< One for each item.
  std::optional<Error> obstacle;  ///< Why an item was last left undone.

 private:
  struct Part {
    std::shared_ptr<ServerLink> server;
    std::vector<Item> items{};
    Operation<void> sending{};
  };

  std::vector<Part> split_by_server();
  Operation<void> send_part(Part& part);
  [[noreturn]] void give_up() const;

  const bool writes_;
};

}  // namespace longarm::store
