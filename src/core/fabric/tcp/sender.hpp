#pragma once
// Turns this end's requests, and its answers to the peer's READs, into frames.

#include <sys/uio.h>

#include <algorithm>
#include <utility>

#include "fabric/probe_target.hpp"
#include "fabric/tcp/frame.hpp"
#include "fabric/tcp/stream.hpp"

namespace longarm::fabric::tcp {

/// How far a sender has got in its two queues.
struct SendCursor {
  std::uint32_t work = 0;
  std::uint32_t response = 0;
  std::uint32_t offset = 0;  ///< In the message under way; 0 between messages.
  std::uint32_t sends = 0;   ///< Whole messages so far, which give the sequence numbers.
  std::uint32_t reads = 0;
  bool responding = false;  ///< Which queue the latest frame came from.
};

/// The frames for one system call. Headers and small payloads are packed; large payloads stay where they are.
/// All the connections of a thread use the same one in turn.
class SendBatch {
 public:
  /// The most that `limit` may be.
  static constexpr std::uint32_t budget = 768 * 1024;

  /// No frame is added past this size, which bounds a connection's turn.
  std::uint32_t limit = budget;

  [[nodiscard]] std::uint32_t size() const {
    return referred_ + static_cast<std::uint32_t>(packed_end_ - packed_.get());
  }
  [[nodiscard]] std::span<iovec> parts() { return parts_; }
  /// It stops in the middle of a message, so its last TCP segment may as well wait to be filled.
  [[nodiscard]] bool is_cut_short() const { return !stretches_.empty() && stretches_.back().cursor.offset != 0; }
  /// Sending it gives EFAULT if that file has been cut short.
  [[nodiscard]] bool refers_to_file() const { return referred_file_ != nullptr; }

 private:
  friend class Sender;

  /// A stretch is one large frame, or a run of small ones. Once any of it is sent, all of it counts as sent.
  static constexpr std::uint32_t stretch_size = 4096;
  struct StretchEnd {
    std::uint32_t size;
    SendCursor cursor;
  };

  /// Adds the frames of one stretch.
  class Writer {
   public:
    Writer(SendBatch& outgoing, std::uint32_t room, bool crc)
        : outgoing_(outgoing), at_(outgoing.packed_end_), limit_(at_ + room), crc_(crc) {}
    /// Returns where the frame's header goes.
    std::byte* add_frame(std::uint32_t header, const std::byte* payload, std::uint32_t length);
    /// The same for a frame of a response from a mapped file. Throws Termination if the bytes are gone.
    std::byte* add_file_frame(const MappedFile& file, ConstBytes payload, bool last);
    /// The same from GPU memory. The send batch can be sent after `staging.finish()`.
    std::byte* add_gpu_frame(GpuStaging& staging, ConstBytes payload);
    [[nodiscard]] bool has_room() const { return at_ < limit_; }
    void finish(const SendCursor& cursor);

   private:
    void end_frame(std::uint32_t length);

    SendBatch& outgoing_;
    std::byte* at_;
    std::byte* limit_;
    const bool crc_;
  };

  void clear();
  /// These two end the packed part at `end`.
  void refer(std::byte* end, const std::byte* payload, std::uint32_t size);
  void end_part(std::byte* end);
  /// Appends to `into`. Returns false if a file has lost some of the bytes, for which it appends zeros.
  [[nodiscard]] bool copy_range(std::size_t from, std::size_t to, std::vector<std::byte>& into) const;
  /// Throws Termination if `copied_file_` has changed.
  void check_copied_file();

  std::unique_ptr<std::byte[]> packed_{new std::byte[budget + stretch_size + 64 * 1024]};
  std::byte* part_start_ = nullptr;
  std::byte* packed_end_ = packed_.get();
  std::uint32_t referred_ = 0;
  std::uint32_t gpu_frames_ = 0;
  bool copies_files_ = false;  ///< This process copies the parts, so none may refer to a file.
  /// A file's READ must not complete unless the file is unchanged after all its bytes were taken. So its last frame is
  /// always copied, and checked before it is sent, and never shares a send batch with frames that refer to the file.
  const MappedFile* copied_file_ = nullptr;    ///< A last frame was copied from it, and is not yet checked.
  const MappedFile* referred_file_ = nullptr;  ///< The parts from `first_file_part_` on refer to it, or are packed.
  std::size_t first_file_part_ = 0;
  std::vector<iovec> parts_;
  std::vector<StretchEnd> stretches_;
};

/// Frames are made afresh for each attempt to send, and only the rest of a half-sent stretch is kept.
/// So a peer that doesn't read costs about one frame, and no pointer into registered memory outlives a turn.
class Sender {
 public:
  explicit Sender(const Stream& stream) : stream_(stream), early_input_(stream.id, stream.stash) {}

  void set_limits(std::uint32_t read_depth, std::uint32_t frame_payload) {
    read_depth_ = read_depth;
    frame_payload_ = frame_payload;
  }

  void use_ring(std::uint32_t frame_payload) {
    frame_payload_ = frame_payload;
    copy_files();
  }
  /// For a stream whose bytes this process reads itself, which a file that is cut short would answer with SIGBUS.
  void copy_files() { copies_files_ = true; }
  void set_probe_target(std::optional<ProbeTarget> probe_target) { probe_target_ = probe_target; }
  /// The peer is no device, so it knows of early responses and runs.
  void use_extensions() { uses_extensions_ = true; }

  /// Binds and invalidations take effect at once. Call `keep_copies` before the `copied` bytes go away.
  void enqueue(std::span<const WorkRequest> batch, bool confirm_writes);
  void keep_copies();
  /// It gives no completion.
  void enqueue_empty_write() { work_.push({.remote_key = placeholder_key, .kind = Kind::write}); }
  void enqueue_response(const ReadRequest& request) {
    if (offers_made_ != 0) [[unlikely]]
      note_if_offered(request);
    responses_.push(request);
  }
  [[nodiscard]] std::uint32_t responses_due() const { return responses_.size(); }

  [[nodiscard]] bool has_output() const { return !rest_.empty() || can_respond(cursor_) || can_work(cursor_); }
  /// Fills `outgoing` with what comes next, and adds no frame past `limit`, which is at most the send batch's own.
  /// Throws Termination if the source of a response has gone.
  void prepare(SendBatch& outgoing, std::uint32_t limit);
  /// Notes that the first `sent` bytes of the prepared send batch are on their way. Throws as `prepare`.
  void advance(const SendBatch& outgoing, std::size_t sent);
  /// Whether the peer may be placing the next bytes in its memory unseen, as the rest of a write.
  [[nodiscard]] bool is_in_run() const { return uses_extensions_ && cursor_.offset != 0 && !cursor_.responding; }
  /// What has to be sent before any other frame.
  [[nodiscard]] ConstBytes rest() const { return rest_; }

  [[nodiscard]] bool awaits_response() const { return has_sent_work() && work_.front().kind == Kind::read; }
  /// The buffer of the oldest READ that awaits its response.
  [[nodiscard]] Bytes read_sink() const { return {work_.front().local, work_.front().length}; }
  void finish_read() {
    ++reads_answered_;
    finish_oldest();
    retire();
  }

  EarlyInput& early_input() { return early_input_; }
  void finish_early_input() {
    if (!early_input_.close()) return;
    work_[claimed_at_].kind = Kind::nothing;
    retire();
  }

  /// Grows as this end's requests go out.
  [[nodiscard]] std::uint64_t progress() const { return progress_; }
  [[nodiscard]] std::uint64_t served_bytes() const { return served_bytes_; }
  /// Frees the queues that are empty.
  void trim();

 private:
  enum class Source : std::uint8_t { in_place, lent, kept };
  /// A `claimed_read` sends nothing, since its response is on its way.
  enum class Kind : std::uint8_t { nothing, read, claimed_read, write, send, offer, early_response };
  struct Work {
    std::byte* local = nullptr;
    std::uint64_t remote_address = 0;
    std::uint32_t remote_key = 0;
    std::uint32_t length = 0;
    std::uint32_t kept_at = 0;  ///< Counted from the first byte ever kept.
    Kind kind = Kind::nothing;
    Source source = Source::in_place;
    bool ends_batch = false;
  };

  [[nodiscard]] Work confirming_read();
  Kind kind_of_read(const WorkRequest& read);
  void enqueue_offer(const WorkRequest& request);
  void note_if_offered(const ReadRequest& request);
  [[nodiscard]] bool has_sent_work() const { return work_.head() != cursor_.work; }
  [[nodiscard]] bool can_respond(const SendCursor& at) const { return at.response != responses_.tail(); }
  [[nodiscard]] bool can_work(const SendCursor& at) const {
    return at.work != work_.tail() && (work_[at.work].kind != Kind::read || at.reads - reads_answered_ < read_depth_);
  }
  /// For a frame that isn't its message's last, and has that many bytes behind it.
  void announce_run(std::byte* header, std::uint32_t bytes_behind) const {
    if (uses_extensions_) put_run(header, std::min(bytes_behind / frame_payload_, longest_run));
  }
  void frame_response(SendBatch::Writer& writer, SendCursor& at) const;
  void frame_work(SendBatch::Writer& writer, SendCursor& at) const;

  /// Drops what has been sent, up to the first READ: that is always at the front when its response comes.
  void retire() {
    while (has_sent_work() && work_.front().kind != Kind::read && work_.front().kind != Kind::claimed_read)
      finish_oldest();
  }
  void finish_oldest() {
    const Work& work = work_.front();
    if (work.ends_batch) stream_.report(Completion::Kind::batch);
    if (work.source == Source::kept) drop_copy(work);
    work_.pop();
  }
  void drop_copy(const Work& work);

  const Stream& stream_;
  Fifo<Work> work_;
  Fifo<ReadRequest> responses_;
  SendCursor cursor_;
  std::uint32_t reads_answered_ = 0;
  std::uint32_t read_depth_ = 0;
  std::uint32_t frame_payload_ = max_frame_payload;
  std::uint32_t copies_dropped_ = 0;
  std::uint32_t batch_start_ = 0;  ///< Of the latest batch.
  std::vector<std::byte> copies_;  ///< Of `copied` requests that could not leave at once.
  std::vector<std::byte> rest_;
  std::optional<ProbeTarget> probe_target_;
  std::byte probe_sink_{};
  bool copies_files_ = false;
  bool uses_extensions_ = false;
  std::uint8_t offers_to_skip_ = 0;
  std::uint32_t offers_made_ = 0;
  std::array<std::uint32_t, most_offers> recent_offers_{};  ///< Each is a hash of a key and an address.
  EarlyInput early_input_;
  std::uint32_t claimed_at_ = 0;  ///< In `work_`.
  std::uint64_t progress_ = 0;
  std::uint64_t served_bytes_ = 0;
};

}  // namespace longarm::fabric::tcp
