#include "fabric/tcp/keys.hpp"

#include <thread>

#include "base/invariant.hpp"
#include "base/random.hpp"

namespace longarm::fabric::tcp {
namespace {

/// A freed slot waits behind this many others, so a key comes round again only after 256 times as many.
constexpr std::uint32_t resting_slots = 1024;
constexpr std::uint32_t slot_numbers = 1U << 24U;

}  // namespace

// The base is never 0, which keeps 0 and `placeholder_key` from being keys.
KeyTable::KeyTable() : base_(1 + static_cast<std::uint32_t>(random_id() % (slot_numbers - capacity))) {}

std::uint32_t KeyTable::acquire() {
  const std::lock_guard lock(mutex_);
  if (released_.size() > (slots_made_ < capacity ? resting_slots : 0)) {
    const std::uint32_t key = released_.front();
    released_.pop();
    return with_next_tag(key);
  }
  if (slots_made_ == capacity) return 0;
  if (slots_made_ % chunk_size == 0) {
    storage_.push_back(std::make_unique<KeyRights[]>(chunk_size));
    chunks_[slots_made_ / chunk_size].store(storage_.back().get(), std::memory_order_release);
  }
  return (base_ + slots_made_++) << 8U;
}

void KeyTable::release(std::uint32_t key) noexcept {
  slot(key)->key.store(0);
  const std::lock_guard lock(mutex_);
  for (const KeyReader* reader : readers_) {
    // A reader holds on for one connection's turn, in which nothing blocks.
    const std::uint64_t epoch = reader->epoch_.load();
    while (KeyReader::holding(epoch) && reader->epoch_.load() == epoch) std::this_thread::yield();
  }
  released_.push(key);
}

KeyReader::KeyReader(KeyTable& table) : table_(table) {
  const std::lock_guard lock(table_.mutex_);
  table_.readers_.push_back(this);
}

KeyReader::~KeyReader() {
  let_go();
  const std::lock_guard lock(table_.mutex_);
  std::erase(table_.readers_, this);
}

// This writes the epoch and then reads the key; `release` writes the key and then reads the epoch.
// All four are sequentially consistent, so one of the two sees what the other wrote.
KeyRights* KeyReader::hold(std::uint32_t key) {
  const std::uint64_t epoch = epoch_.load(std::memory_order_relaxed);
  if (!holding(epoch)) epoch_.store(epoch + 1);
  KeyRights* grant = table_.slot(key);
  return grant != nullptr && grant->key.load() == key ? grant : nullptr;
}

Verdict KeyReader::look_up(StreamId stream, std::uint32_t key, std::uint64_t address, std::uint32_t length,
                           bool writing) {
  const KeyRights* grant = hold(key);
  if (grant == nullptr) return Verdict::unknown_key;
  const StreamId bound_to = grant->stream.load(std::memory_order_relaxed);
  if (bound_to != 0 && bound_to != stream) return Verdict::other_stream;
  if (!(writing ? grant->writable : grant->readable)) return Verdict::no_right;
  if (address + length < address) return Verdict::wraps;
  if (address < grant->start || address + length - grant->start > grant->length) return Verdict::out_of_bounds;
  if (uncounted_bytes_ != 0) add_to_traffic();
  latest_ = {grant->start, grant->length, key, writing, grant->file, grant->traffic};
  return Verdict::allowed;
}

void KeyReader::add_to_traffic() {
  if (Traffic* const traffic = latest_.traffic) {
    (latest_.writing ? traffic->writes : traffic->reads).fetch_add(uncounted_requests_, std::memory_order_relaxed);
    (latest_.writing ? traffic->written_bytes : traffic->read_bytes)
        .fetch_add(uncounted_bytes_, std::memory_order_relaxed);
  }
  uncounted_requests_ = uncounted_bytes_ = 0;
}

bool KeyReader::invalidate(StreamId stream, std::uint32_t key) {
  latest_.length = 0;
  KeyRights* grant = hold(key);
  if (grant == nullptr || grant->stream.load(std::memory_order_relaxed) != stream) return false;
  grant->key.store(0, std::memory_order_relaxed);
  return true;
}

SoftRegistration::SoftRegistration(KeyTable& table, std::uint32_t key, ConstBytes memory, Rights rights)
    : table_(table), key_(key) {
  LONGARM_INVARIANT(rights.file == nullptr || !(rights.remote_write || rights.bind));
  if (rights.gpu != nullptr) table.gpu_access = rights.gpu;
  KeyRights& grant = *table.slot(key);
  grant.file = rights.file;
  grant.traffic = rights.traffic;
  grant.readable = rights.remote_read;
  grant.writable = rights.remote_write;
  grant.stream.store(0, std::memory_order_relaxed);
  grant.start = reinterpret_cast<std::uintptr_t>(memory.data());
  grant.length = memory.size();
  grant.key.store(key, std::memory_order_release);
}

void SoftWindow::bind(StreamId stream, std::uint32_t key, ConstBytes memory, bool writable) {
  grant_.file = nullptr;
  grant_.traffic = nullptr;
  grant_.readable = !writable;
  grant_.writable = writable;
  grant_.stream.store(stream, std::memory_order_relaxed);
  grant_.start = reinterpret_cast<std::uintptr_t>(memory.data());
  grant_.length = memory.size();
  grant_.key.store(key, std::memory_order_release);
}

}  // namespace longarm::fabric::tcp
