#pragma once
// A key-value store. Its table is a region, so a get is a one-sided read that costs the server nothing; a put is a
// call, so the server alone writes. A read that races a put may be torn, which a checksum shows.
//
// Keys are never removed, and all hosts are taken to have the same byte order.

#include <algorithm>
#include <array>
#include <cstring>
#include <longarm/longarm.hpp>
#include <mutex>

namespace key_value {

/// 64-bit FNV-1a.
inline std::uint64_t hash(std::string_view bytes) {
  std::uint64_t sum = 0xcbf29ce484222325;
  for (const char byte : bytes) sum = (sum ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  return sum;
}

/// A key lives in the slot that its hash picks or, if that is taken, in the next free one.
struct Slot {
  std::uint64_t checksum = 0;  // Of the key and the value.
  std::uint32_t key_size = 0;  // 0 while the slot is free, and then the same for good.
  std::uint32_t value_size = 0;
  std::array<char, 4080> text{};  // The key, then the value.

  [[nodiscard]] bool free() const { return key_size == 0; }
  [[nodiscard]] std::string_view key() const { return {text.data(), key_size}; }
  [[nodiscard]] std::string_view value() const { return {text.data() + key_size, value_size}; }
  [[nodiscard]] std::uint64_t sum() const { return hash(key()) * 31 + hash(value()); }
  [[nodiscard]] bool whole() const { return std::uint64_t{key_size} + value_size <= text.size() && checksum == sum(); }
};

class Store {
 public:
  Store(longarm::ServerOptions options, std::size_t slots)
      : table_(longarm::Region::create(slots * sizeof(Slot), longarm::Access::read)), server_(std::move(options)) {
    server_.publish("table", table_);
    server_.handle("put", [this](longarm::Call call) {
      put(call.args().text(), longarm::ConstBytes(call.input()).text());  // What it throws reaches the client.
      call.reply();
    });
    server_.start();
  }

  [[nodiscard]] std::string address() const { return server_.addresses().front(); }

 private:
  void put(std::string_view key, std::string_view value) {
    Slot fresh;
    if (key.empty() || key.size() + value.size() > fresh.text.size()) {
      throw std::length_error("a key can't be empty, and with its value it has at most 4080 bytes");
    }
    fresh.key_size = static_cast<std::uint32_t>(key.size());
    fresh.value_size = static_cast<std::uint32_t>(value.size());
    std::ranges::copy(value, std::ranges::copy(key, fresh.text.begin()).out);
    fresh.checksum = fresh.sum();

    const std::span slots(reinterpret_cast<Slot*>(table_.bytes().data()), table_.size() / sizeof(Slot));
    const std::uint64_t home = hash(key) % slots.size();
    const std::lock_guard lock(writing_);  // Handlers run on several threads.
    for (std::size_t step = 0; step < slots.size(); ++step) {
      Slot& slot = slots[(home + step) % slots.size()];
      if (!slot.free() && slot.key() != key) continue;
      slot = fresh;
      return;
    }
    throw std::length_error("the table is full");
  }

  longarm::Region table_;
  std::mutex writing_;
  longarm::Server server_;  // Last, so that it stops before what its handler uses is gone.
};

/// Belongs to one thread at a time, like the longarm::Client inside it.
class Session {
 public:
  explicit Session(std::string_view address, longarm::ClientOptions options = {})
      : client_(std::move(options)),
        store_(client_.connect(address)),
        table_(store_.open("table")),
        landing_(client_.allocate(sizeof(Slot))) {}

  /// A get that starts after this has returned sees the value, or a later one.
  void put(std::string_view key, std::string_view value) const { store_.call("put", key, {.input = value}); }

  std::optional<std::string> get(std::string_view key) {
    const std::uint64_t slots = table_.size() / sizeof(Slot);
    for (std::uint64_t step = 0; step < slots; ++step) {
      const Slot slot = read_whole((hash(key) % slots + step) % slots);
      if (slot.free()) break;
      if (slot.key() == key) return std::string(slot.value());
    }
    return std::nullopt;
  }

  /// How many reads raced a put, and were repeated.
  [[nodiscard]] std::uint64_t torn_reads() const { return torn_reads_; }

 private:
  Slot read_whole(std::uint64_t index) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(10);
    for (Slot slot; std::chrono::steady_clock::now() < deadline; ++torn_reads_) {
      table_.read(index * sizeof(Slot), landing_);
      std::memcpy(&slot, landing_.data(), sizeof slot);
      if (slot.free() || slot.whole()) return slot;
    }
    throw std::runtime_error("slot " + std::to_string(index) + " has failed its checksum for 10 s");
  }

  longarm::Client client_;
  longarm::Connection store_;
  longarm::RemoteRegion table_;
  longarm::Buffer landing_;
  std::uint64_t torn_reads_ = 0;
};

}  // namespace key_value
