#include "queues/message_buffers.hpp"

#include "base/log.hpp"
#include "wire/messages.hpp"

namespace longarm::queues {

void MessageBuffers::reserve(std::size_t count) {
  if (count <= buffers_.size()) return;
  const memory::Slab& slab = slabs_.emplace_back(domain_, (count - buffers_.size()) * wire::max_message_size,
                                                 fabric::Rights{.local_write = true});
  for (std::byte* data = slab.memory.bytes().data(); buffers_.size() < count; data += wire::max_message_size) {
    const auto id = static_cast<std::uint32_t>(buffers_.size());
    MessageBuffer& buffer = buffers_.emplace_back();
    buffer.receive = {
        .data = data, .length = wire::max_message_size, .local_key = slab.keys.at(data).local_key, .id = id};
    free_.push_back(buffer);
  }
}

MessageBuffer& MessageBuffers::take() {
  if (free_.empty()) reserve(buffers_.size() + std::clamp<std::size_t>(buffers_.size(), 64, 512));
  return free_.pop_back();  // The warmest.
}

SharedReceives::SharedReceives(memory::Domain& domain, fabric::CompletionQueue& completions, MessageBuffers& buffers,
                               std::uint32_t depth, std::uint32_t replacements)
    : domain_(domain),
      completions_(completions),
      buffers_(buffers),
      depth_(depth),
      replacements_(replacements),
      counted_(domain.receive_queues().take()),
      queue_(domain.device().create_receive_queue(completions, depth + slack)) {}

void SharedReceives::post(std::uint32_t count) {
  for (; count > 0; --count) {
    // If the post throws, the buffer stays out of every list: the device may or may not have it.
    MessageBuffer& buffer = buffers_.take();
    queue_->post({&buffer.receive, 1});
    buffer.order = ++last_order_;
    posted_.push_back(buffer);
    ++posted_count_;
  }
}

// They are only a precaution, so going without them is no reason to drop connections.
void SharedReceives::post_replacements(std::uint32_t beyond) {
  const auto count = static_cast<std::uint32_t>(std::min<std::uint64_t>(beyond + suspects_, depth_));
  try {
    if (posted_count_ < count) post(count - posted_count_);
  } catch (const Error& error) {
    log(LogLevel::warning, "cannot replace receives that may have been lost: {}", error.what());
  }
}

void SharedReceives::completed(MessageBuffer& buffer) {
  if (buffer.order != 0) {
    while (suspects_ > 0 && posted_.front().order < buffer.order) {
      posted_.front().order = 0;
      written_off_.push_back(posted_.front());
      --posted_count_;
      --suspects_;
    }
    --posted_count_;
    if (buffer.order >= last_suspect_order_) suspects_ = 0;
  }
  buffers_.give_back(buffer);
}

void SharedReceives::queue_pair_gone() {
  if (!domain_.capabilities().loses_receives) return;
  ++suspects_;
  last_suspect_order_ = last_order_ + 1;
}

void SharedReceives::renew_if_in_doubt() {
  if (!in_doubt()) return;
  queue_ = domain_.device().create_receive_queue(completions_, depth_ + slack);
  posted_count_ = 0;
  suspects_ = 0;
  while (!posted_.empty()) buffers_.give_back(posted_.front());
  while (!written_off_.empty()) buffers_.give_back(written_off_.front());
}

}  // namespace longarm::queues
