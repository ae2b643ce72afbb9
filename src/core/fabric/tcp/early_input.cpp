#include "fabric/tcp/early_input.hpp"

#include <algorithm>

namespace longarm::fabric::tcp {
namespace {

bool has_same_source(const ReadRequest& left, const ReadRequest& right) {
  return left.source_key == right.source_key && left.source_address == right.source_address &&
         left.length == right.length;
}

}  // namespace

Stash::Held* Stash::add(StreamId stream, const ReadRequest& offer) {
  const std::uint32_t size = std::min(offer.length, most_of_one);
  if (count_ == held_.size() || size > capacity - used_) return nullptr;
  held_[count_] = {stream, offer, {&memory_[std::exchange(used_, used_ + size)], size}};
  return &held_[count_++];
}

// The newest first: of two equal offers, only that one can still be arriving.
Stash::Held* Stash::find(StreamId stream, const ReadRequest& read) {
  for (std::uint32_t index = count_; index-- > 0;) {
    if (held_[index].stream == stream && has_same_source(held_[index].offer, read)) return &held_[index];
  }
  return nullptr;
}

EarlyInput::Claim EarlyInput::claim(const WorkRequest& read) {
  const ReadRequest wanted{.source_address = read.remote_address, .source_key = read.remote_key, .length = read.length};
  const Stash::Held* const held = stash_.find(stream_, wanted);
  if (held != nullptr && held->arrived == read.length) {
    std::memcpy(read.local, held->room.data(), read.length);
    return Claim::whole;
  }
  if (state_ != State::offered || !has_same_source(offer_, wanted)) return Claim::none;
  if (arrived_ != 0) {
    if (held == nullptr) return Claim::none;
    std::memcpy(read.local, held->room.data(), arrived_);
  }
  sink_ = read.local;
  state_ = State::claimed;
  return Claim::under_way;
}

void EarlyInput::open(const ReadRequest& offer) {
  offer_ = offer;
  arrived_ = 0;
  state_ = State::offered;
  if (stash_.add(stream_, offer) == nullptr) state_ = State::dropped;
}

std::byte* EarlyInput::place_for(std::uint32_t count) {
  if (state_ == State::claimed) return sink_ + arrived_;
  if (state_ == State::offered) {
    const Stash::Held* held = stash_.find(stream_, offer_);
    if (held == nullptr && arrived_ == 0) held = stash_.add(stream_, offer_);
    if (held != nullptr && count <= held->room.size() - arrived_) return held->room.data() + arrived_;
  }
  state_ = State::dropped;
  arrived_ += count;
  return nullptr;
}

void EarlyInput::placed(std::uint32_t count) {
  arrived_ += count;
  if (state_ == State::offered) stash_.find(stream_, offer_)->arrived = arrived_;
}

}  // namespace longarm::fabric::tcp
