#include "fabric/tcp/sender.hpp"

#include <algorithm>
#include <climits>
#include <functional>

#include "fabric/downcast.hpp"

namespace longarm::fabric::tcp {
namespace {

/// A shorter payload is cheaper to copy than to name in an iovec.
constexpr std::uint32_t pack_below = 2048;
/// A frame from a GPU is never packed, however short it is, since its bytes come later.
constexpr std::uint32_t most_gpu_frames = 120;
static_assert(2 * (SendBatch::budget / pack_below + 1 + most_gpu_frames) + 1 <= IOV_MAX);
static_assert(SendBatch::budget + max_frame_payload <= GpuStage::size);

/// After the peer has dropped an early response, so that little is sent twice to one that is short of memory.
constexpr std::uint8_t offers_skipped_after_miss = 64;

std::uint32_t hash_of_source(std::uint32_t key, std::uint64_t address) {
  return key + static_cast<std::uint32_t>(address);
}

}  // namespace

void SendBatch::clear() {
  part_start_ = packed_end_ = packed_.get();
  referred_ = gpu_frames_ = 0;
  copied_file_ = referred_file_ = nullptr;
  parts_.clear();
  stretches_.clear();
}

void SendBatch::refer(std::byte* end, const std::byte* payload, std::uint32_t size) {
  end_part(end);
  parts_.push_back({const_cast<std::byte*>(payload), size});
  referred_ += size;
}

void SendBatch::end_part(std::byte* end) {
  if (end != part_start_) parts_.push_back({part_start_, static_cast<std::size_t>(end - part_start_)});
  part_start_ = end;
}

inline void SendBatch::Writer::end_frame(std::uint32_t length) {
  constexpr std::uint64_t zeros = 0;  // Longer than any trailer; what it overruns isn't yet in use.
  std::memcpy(at_, &zeros, sizeof zeros);
  at_ += trailer_size(length);
}

inline std::byte* SendBatch::Writer::add_frame(std::uint32_t header, const std::byte* payload, std::uint32_t length) {
  std::byte* const start = at_;
  at_ += header;
  // A CRC needs a copy, as the memory may change between our reading it and the kernel's.
  if (length >= pack_below && !crc_) {
    outgoing_.refer(at_, payload, length);
    limit_ = at_;
  } else if (length != 0) {
    std::memcpy(at_, payload, length);
    at_ += length;
  }
  end_frame(length);
  return start;
}

std::byte* SendBatch::Writer::add_gpu_frame(GpuStaging& staging, ConstBytes payload) {
  const auto length = static_cast<std::uint32_t>(payload.size());
  const std::byte* const staged = staging.fetch(payload.data(), length);
  ++outgoing_.gpu_frames_;
  if (crc_) {
    staging.finish();
    return add_frame(tagged_header_size, staged, length);
  }
  std::byte* const start = std::exchange(at_, at_ + tagged_header_size);
  outgoing_.refer(at_, staged, length);
  limit_ = at_;
  end_frame(length);
  return start;
}

std::byte* SendBatch::Writer::add_file_frame(const MappedFile& file, ConstBytes payload, bool last) {
  const auto length = static_cast<std::uint32_t>(payload.size());
  if (!last && length >= pack_below && !crc_ && !outgoing_.copies_files_) {
    if (std::exchange(outgoing_.referred_file_, &file) == nullptr) outgoing_.first_file_part_ = outgoing_.parts_.size();
    return add_frame(tagged_header_size, payload.data(), length);
  }
  std::byte* const start = at_;
  if (!file.copy(payload, start + tagged_header_size)) terminate_for(Fault::source_key);
  at_ = std::fill_n(start + tagged_header_size + length, trailer_size(length), std::byte{0});
  if (last) {
    if (outgoing_.copied_file_ != &file) outgoing_.check_copied_file();
    outgoing_.copied_file_ = &file;
  }
  return start;
}

void SendBatch::check_copied_file() {
  if (copied_file_ != nullptr && !std::exchange(copied_file_, nullptr)->unchanged()) terminate_for(Fault::source_key);
}

inline void SendBatch::Writer::finish(const SendCursor& cursor) {
  for (std::byte* frame = outgoing_.packed_end_; crc_ && frame != at_; frame += Header(frame).frame_size()) {
    put_crc({frame, Header(frame).frame_size()});
  }
  outgoing_.packed_end_ = at_;
  outgoing_.stretches_.push_back({outgoing_.size(), cursor});
}

bool SendBatch::copy_range(std::size_t from, std::size_t to, std::vector<std::byte>& into) const {
  bool whole = true;
  std::size_t end = 0;
  for (std::size_t index = 0; index < parts_.size() && end < to; ++index) {
    const ConstBytes part(parts_[index].iov_base, parts_[index].iov_len);
    const std::size_t start = std::exchange(end, end + part.size());
    if (end <= from) continue;
    const ConstBytes wanted = part.first(std::min(to, end) - start).subspan(std::max(from, start) - start);
    const bool packed = !std::less()(part.data(), packed_.get()) && std::less()(part.data(), packed_end_);
    if (refers_to_file() && index >= first_file_part_ && !packed) {
      into.resize(into.size() + wanted.size());
      whole = referred_file_->copy(wanted, &into[into.size() - wanted.size()]) && whole;
    } else {
      into.insert(into.end(), wanted.begin(), wanted.end());
    }
  }
  return whole;
}

Sender::Work Sender::confirming_read() {
  if (!probe_target_) return {.remote_key = placeholder_key, .kind = Kind::read};
  return {.local = &probe_sink_,
          .remote_address = probe_target_->address,
          .remote_key = probe_target_->key,
          .length = 1,
          .kind = Kind::read};
}

inline Sender::Kind Sender::kind_of_read(const WorkRequest& read) {
  if (!early_input_.awaits_owner()) [[likely]]
    return Kind::read;
  const EarlyInput::Claim claim = early_input_.claim(read);
  if (claim == EarlyInput::Claim::none) return Kind::read;
  if (claim == EarlyInput::Claim::whole) return Kind::nothing;
  claimed_at_ = work_.tail();
  return Kind::claimed_read;
}

// The offer goes before the send, so the peer knows of it by the time that it posts the READ.
void Sender::enqueue_offer(const WorkRequest& request) {
  if (!uses_extensions_ || work_.tail() == batch_start_ || work_.back().kind != Kind::send) return;
  if (offers_to_skip_ > 0) return void(--offers_to_skip_);
  Work offered{.local = request.local,
               .remote_address = request.remote_address,
               .remote_key = request.remote_key,
               .length = request.length,
               .kind = Kind::offer};
  const Work send = std::exchange(work_.back(), offered);
  work_.push(send);
  offered.kind = Kind::early_response;
  work_.push(offered);
  recent_offers_[offers_made_++ % most_offers] = hash_of_source(request.remote_key, request.remote_address);
}

void Sender::note_if_offered(const ReadRequest& request) {
  if (std::ranges::count(recent_offers_, hash_of_source(request.source_key, request.source_address)) != 0)
    offers_to_skip_ = offers_skipped_after_miss;
}

void Sender::enqueue(std::span<const WorkRequest> batch, bool confirm_writes) {
  batch_start_ = work_.tail();
  bool unconfirmed = false;
  for (const WorkRequest& request : batch) {
    if (request.opcode == Opcode::bind) {
      downcast<SoftWindow>(*request.window)
          .bind(stream_.id, request.remote_key, {request.local, request.length}, request.window_writable);
    } else if (request.opcode == Opcode::invalidate) {
      downcast<SoftWindow>(*request.window).invalidate();
    } else if (request.opcode == Opcode::offer) {
      enqueue_offer(request);
    } else {
      const Kind kind = request.opcode == Opcode::read    ? kind_of_read(request)
                        : request.opcode == Opcode::write ? Kind::write
                                                          : Kind::send;
      // The response to any READ that is sent shows that the writes before it are placed.
      if (kind == Kind::read || kind == Kind::write) unconfirmed = kind == Kind::write;
      work_.push({.local = request.local,
                  .remote_address = request.remote_address,
                  .remote_key = request.remote_key,
                  .length = request.length,
                  .kind = kind,
                  .source = request.copied && request.opcode != Opcode::read ? Source::lent : Source::in_place});
    }
  }
  if (confirm_writes && unconfirmed) work_.push(confirming_read());
  if (work_.tail() == batch_start_) work_.push({});
  work_.back().ends_batch = true;
}

void Sender::keep_copies() {
  const std::uint32_t unsent = std::min(work_.tail() - cursor_.work, work_.tail() - batch_start_);
  for (std::uint32_t at = work_.tail() - unsent; at != work_.tail(); ++at) {
    Work& work = work_[at];
    if (work.source != Source::lent) continue;
    work.source = Source::kept;
    work.kept_at = copies_dropped_ + static_cast<std::uint32_t>(copies_.size());
    copies_.insert(copies_.end(), work.local, work.local + work.length);
  }
}

void Sender::drop_copy(const Work& work) {
  const std::uint32_t dead = work.kept_at + work.length - copies_dropped_;
  if (dead < copies_.size() / 2) return;  // Moving the rest down now would take quadratic time.
  copies_.erase(copies_.begin(), copies_.begin() + dead);
  copies_dropped_ += dead;
}

inline void Sender::frame_response(SendBatch::Writer& writer, SendCursor& at) const {
  const ReadRequest request = responses_[at.response];
  const std::uint32_t length = std::min(request.length - at.offset, frame_payload_);
  const std::uint64_t source = request.source_address + at.offset;
  // The key was good when the request came, but may have been withdrawn since.
  if (length != 0 && stream_.keys.check(stream_.id, request.source_key, source, length, false) != Verdict::allowed) {
    terminate_for(Fault::source_key);
  }
  const bool last = at.offset + length == request.length;
  const auto* payload = reinterpret_cast<const std::byte*>(source);
  const MappedFile* file = stream_.keys.file();
  std::byte* header = nullptr;
  if (length == 0 || (file == nullptr && !is_on_gpu(payload))) [[likely]] {
    header = writer.add_frame(tagged_header_size, payload, length);
  } else {
    header = file != nullptr ? writer.add_file_frame(*file, {payload, length}, last)
                             : writer.add_gpu_frame(stream_.keys.gpu(), {payload, length});
  }
  put_tagged_header(header, Message::read_response, length, last, request.sink_key, request.sink_address + at.offset);
  if (!last) announce_run(header, request.length - at.offset - length);
  at.offset = last ? 0 : at.offset + length;
  at.response += last ? 1 : 0;
}

inline void Sender::frame_work(SendBatch::Writer& writer, SendCursor& at) const {
  const Work work = work_[at.work];
  if (work.kind == Kind::read || work.kind == Kind::offer) {
    const bool is_read = work.kind == Kind::read;
    put_read_request(writer.add_frame(read_request_size, nullptr, 0), is_read ? ++at.reads : 0,
                     {.source_address = work.remote_address,
                      .sink_key = placeholder_key,
                      .source_key = work.remote_key,
                      .length = work.length},
                     is_read ? Message::read_request : Message::offer);
  } else if (work.kind != Kind::nothing && work.kind != Kind::claimed_read) {
    const std::byte* source =
        work.source == Source::kept ? copies_.data() + (work.kept_at - copies_dropped_) : work.local;
    const std::uint32_t length = std::min(work.length - at.offset, frame_payload_);
    const bool last = at.offset + length == work.length;
    if (work.kind != Kind::send) {
      const bool is_write = work.kind == Kind::write;
      std::byte* const header = writer.add_frame(tagged_header_size, source + at.offset, length);
      put_tagged_header(header, is_write ? Message::write : Message::early_response, length, last, work.remote_key,
                        (is_write ? work.remote_address : 0) + at.offset);
      if (!last) announce_run(header, work.length - at.offset - length);
    } else {
      put_untagged_header(writer.add_frame(untagged_header_size, source + at.offset, length), Message::send, length,
                          last, send_queue, at.sends + 1, at.offset);
      at.sends += last ? 1 : 0;
    }
    at.offset = last ? 0 : at.offset + length;
  }
  at.work += at.offset == 0 ? 1 : 0;
}

void Sender::prepare(SendBatch& outgoing, std::uint32_t limit) {
  outgoing.clear();
  outgoing.copies_files_ = copies_files_;
  if (!rest_.empty())
    return outgoing.refer(outgoing.packed_end_, rest_.data(), static_cast<std::uint32_t>(rest_.size()));

  SendCursor at = cursor_;
  while (outgoing.size() < limit && outgoing.gpu_frames_ < most_gpu_frames) {
    // The queues take turns, but only between messages, whose frames must not be mixed.
    const bool between_messages = at.offset == 0;
    if (between_messages) {
      const bool response = can_respond(at);
      const bool work = can_work(at);
      if (!response && !work) break;
      // An early response must not be overtaken by that to a later READ.
      at.responding = response && !(work && (at.responding || work_[at.work].kind == Kind::early_response));
    } else if (outgoing.refers_to_file() && responses_[at.response].length - at.offset <= frame_payload_) {
      break;
    }
    SendBatch::Writer writer(outgoing, between_messages ? SendBatch::stretch_size : 0, stream_.crc);
    if (at.responding) {
      do frame_response(writer, at);
      while (writer.has_room() && can_respond(at));
    } else {
      do frame_work(writer, at);
      while (writer.has_room() && can_work(at));
    }
    writer.finish(at);
  }
  outgoing.end_part(outgoing.packed_end_);
  outgoing.check_copied_file();
  stream_.keys.gpu().finish();
}

void Sender::advance(const SendBatch& outgoing, std::size_t sent) {
  const std::uint32_t work_before = cursor_.work;
  if (!rest_.empty()) {
    rest_.erase(rest_.begin(), rest_.begin() + static_cast<std::ptrdiff_t>(sent));
  } else if (!outgoing.stretches_.empty() && (sent != 0 || outgoing.size() == 0)) {
    const auto latest = sent == outgoing.size()
                            ? outgoing.stretches_.end() - 1
                            : std::ranges::lower_bound(outgoing.stretches_, sent, {}, &SendBatch::StretchEnd::size);
    if (sent < latest->size && !outgoing.copy_range(sent, latest->size, rest_)) terminate_for(Fault::source_key);
    cursor_ = latest->cursor;
    responses_.pop_until(cursor_.response);
  }
  (cursor_.work != work_before || !cursor_.responding ? progress_ : served_bytes_) += sent;
  retire();
}

void Sender::trim() {
  work_.trim();
  responses_.trim();
  if (copies_.empty()) copies_ = std::vector<std::byte>();
  if (rest_.empty()) rest_ = std::vector<std::byte>();
}

}  // namespace longarm::fabric::tcp
