#pragma once
// The keys that peers use. They are looked up without a lock, and issued and withdrawn on any thread.

#include <array>
#include <atomic>
#include <mutex>
#include <vector>

#include "fabric/device.hpp"
#include "fabric/tcp/fifo.hpp"
#include "fabric/tcp/gpu_staging.hpp"

namespace longarm::fabric::tcp {

/// Names a connection for the life of the process. Never 0.
using StreamId = std::uint64_t;

enum class Verdict : std::uint8_t { allowed, unknown_key, other_stream, no_right, wraps, out_of_bounds };

/// What one key allows. The plain fields are read only by a thread that has found `key` and `stream` to be its own.
struct KeyRights {
  std::atomic<std::uint32_t> key{0};  ///< 0 while it allows nothing.
  bool readable = false;
  bool writable = false;
  std::atomic<StreamId> stream{0};  ///< A window's connection, or 0 for every connection.
  std::uint64_t start = 0;
  std::uint64_t length = 0;
  const MappedFile* file = nullptr;
  Traffic* traffic = nullptr;
};

class KeyReader;

/// A key is a slot's number, from a random base, above an 8-bit tag.
class KeyTable {
 public:
  static constexpr std::uint32_t chunk_size = 1024;
  static constexpr std::uint32_t capacity = 1024 * chunk_size;

  KeyTable();

  /// Takes a slot, and returns the first key for it, or 0 if there is no room.
  std::uint32_t acquire();
  /// Frees the slot whose latest key is `key`. Returns when no thread is using the memory that it granted.
  void release(std::uint32_t key) noexcept;

  /// The slot that a key names, whatever its tag, or null.
  [[nodiscard]] KeyRights* slot(std::uint32_t key) const {
    const std::uint32_t index = (key >> 8U) - base_;
    if (index >= capacity) return nullptr;
    KeyRights* chunk = chunks_[index / chunk_size].load(std::memory_order_acquire);
    return chunk != nullptr ? chunk + index % chunk_size : nullptr;
  }

  /// Set before the first key to GPU memory works.
  std::atomic<const GpuAccess*> gpu_access = nullptr;

  static std::uint32_t with_next_tag(std::uint32_t key) { return (key & ~0xffU) | ((key + 1) & 0xffU); }

 private:
  friend class KeyReader;

  const std::uint32_t base_;
  std::array<std::atomic<KeyRights*>, capacity / chunk_size> chunks_{};

  std::mutex mutex_;
  std::vector<std::unique_ptr<KeyRights[]>> storage_;
  std::uint32_t slots_made_ = 0;
  Fifo<std::uint32_t> released_;
  std::vector<const KeyReader*> readers_;
};

/// One thread's way into the table. Memory that `check` has allowed stays valid until `let_go`.
class KeyReader {
 public:
  explicit KeyReader(KeyTable& table);
  KeyReader(const KeyReader&) = delete;
  KeyReader& operator=(const KeyReader&) = delete;
  ~KeyReader();

  /// `length` isn't 0. All checks until `let_go` are for the same `stream`.
  Verdict check(StreamId stream, std::uint32_t key, std::uint64_t address, std::uint32_t length, bool writing) {
    const bool as_before = key == latest_.key && writing == latest_.writing && length <= latest_.length &&
                           address - latest_.start <= latest_.length - length;
    return as_before ? Verdict::allowed : look_up(stream, key, address, length, writing);
  }

  /// Counts a request, or a frame of one, for the memory that `check` last allowed.
  void count(std::uint32_t requests, std::uint32_t bytes) {
    uncounted_requests_ += requests;
    uncounted_bytes_ += bytes;
  }

  /// The file behind the memory that `check` last allowed, if it maps one.
  [[nodiscard]] const MappedFile* file() const { return latest_.file; }

  /// For memory that `check` has allowed, if it is on a GPU.
  GpuStaging& gpu() { return gpu_; }

  /// Revokes a window's key at the peer's wish. False if `key` isn't bound to `stream`.
  bool invalidate(StreamId stream, std::uint32_t key);

  /// Never sleep without it: `KeyTable::release` waits.
  void let_go() {
    const std::uint64_t epoch = epoch_.load(std::memory_order_relaxed);
    if (!holding(epoch)) return;
    gpu_.abandon();
    if (uncounted_bytes_ != 0) add_to_traffic();
    latest_.length = 0;
    epoch_.store(epoch + 1, std::memory_order_release);
  }

 private:
  friend class KeyTable;
  static bool holding(std::uint64_t epoch) { return epoch % 2 == 1; }

  KeyRights* hold(std::uint32_t key);
  void add_to_traffic();
  Verdict look_up(StreamId stream, std::uint32_t key, std::uint64_t address, std::uint32_t length, bool writing);

  KeyTable& table_;
  std::atomic<std::uint64_t> epoch_{0};
  GpuStaging gpu_{table_.gpu_access};

  /// What the latest look-up allowed: a batch mostly uses one key.
  struct {
    std::uint64_t start = 0;
    std::uint64_t length = 0;
    std::uint32_t key = 0;
    bool writing = false;
    const MappedFile* file = nullptr;
    Traffic* traffic = nullptr;
  } latest_;
  // Of that, since it was looked up. Threads share the totals, so they are added to once in a turn.
  std::uint64_t uncounted_requests_ = 0;
  std::uint64_t uncounted_bytes_ = 0;
};

class SoftRegistration final : public Registration {
 public:
  /// Takes over a key from `KeyTable::acquire`.
  SoftRegistration(KeyTable& table, std::uint32_t key, ConstBytes memory, Rights rights);
  ~SoftRegistration() override { table_.release(key_); }
  [[nodiscard]] std::uint32_t local_key() const override { return key_; }
  [[nodiscard]] std::uint32_t remote_key() const override { return key_; }

 private:
  KeyTable& table_;
  const std::uint32_t key_;
};

class SoftWindow final : public Window {
 public:
  /// Takes over a key from `KeyTable::acquire`.
  SoftWindow(KeyTable& table, std::uint32_t key) : table_(table), grant_(*table.slot(key)), key_(key) {}
  ~SoftWindow() override { table_.release(key_); }
  std::uint32_t next_key() override { return key_ = KeyTable::with_next_tag(key_); }

  /// Both run on the connection's thread, the only one that can be using the memory.
  void bind(StreamId stream, std::uint32_t key, ConstBytes memory, bool writable);
  void invalidate() { grant_.key.store(0, std::memory_order_relaxed); }

 private:
  KeyTable& table_;
  KeyRights& grant_;
  std::uint32_t key_;
};

}  // namespace longarm::fabric::tcp
