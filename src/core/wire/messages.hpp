#pragma once
// Control messages. A client sends requests, and the server answers each exactly once.
// Each `decode` checks what it reads, throws `protocol`, and returns views into the message.

#include <array>
#include <longarm/call.hpp>
#include <longarm/options.hpp>
#include <longarm/status.hpp>
#include <optional>
#include <vector>

#include "base/codec.hpp"

namespace longarm::wire {

inline constexpr std::size_t max_message_size = 2048;
using MessageSpace = std::array<std::byte, max_message_size>;

/// Requests that a client may have unanswered. One is for control, which the server answers at once.
inline constexpr std::uint32_t initial_credits = 2;
/// What a client asks for at most, unless its `call_depth` is raised.
inline constexpr std::uint32_t default_credits = 64;
inline constexpr std::uint32_t max_credits = 1023;

enum class MessageType : std::uint8_t {
  open = 1,
  close = 2,
  cancel = 3,
  credits = 4,
  atomic = 5,
  call = 6,
  open_folder = 7,
  subscribe = 8,     ///< Lets the server send one `notice`. Both it and its reply are empty.
  notice = 9,        ///< Not a reply, and of ID 0: an `IdList` with the `name_hash` of watched names that have changed.
  offer_rings = 10,  ///< It has the client's `local::host_identity`, and gets a `RingsOffer`.
  start_rings = 11,  ///< The client has the rings that were offered. Both it and its reply are empty.
  links = 12,        ///< It is empty, and gets a `LinksReply`.
  disconnect = 13,   ///< An `IdList` of connections. The reply is empty, and comes once they are gone.
};

/// The body of `credits`, in both directions: how many more are wanted, or granted.
struct Credits {
  std::uint32_t count = 0;
  void encode(Writer& out) const { out.put(count); }
  static Credits decode(Reader& in) { return {in.get<std::uint32_t>()}; }
};

/// Stands for a watched name in a `notice`. A folder's name is hashed with a final slash.
std::uint64_t name_hash(std::string_view name);

/// The ID of a folder's version, never 0: a hash of its regions' IDs and names within it, which are sorted.
std::uint64_t folder_id(const std::vector<RegionInfo>& regions);

/// A reply repeats its request's type and ID. With a status other than 0, which is an Errc, a Failure follows.
struct Header {
  MessageType type{};
  std::uint16_t status = 0;
  std::uint32_t id = 0;

  static constexpr std::size_t size = 8;
  void encode(Writer& out) const { out.put(type, std::uint8_t{0}, status, id); }
  static Header decode(Reader& in) {
    Header header;
    std::uint8_t reserved = 0;
    in.get_into(header.type, reserved, header.status, header.id);
    return header;
  }
};

struct Failure {
  bool may_have_run = false;
  std::uint64_t needed = 0;  ///< For `output_too_small`. For an open's `not_found`, 1 if the name is now watched.
  std::string_view message;  ///< Cut to fit.

  void encode(Writer& out) const;
  static Failure decode(Reader& in);
};

/// The body of `open` and of `open_folder`, whose `name` has no final slash.
/// Opens by name, or else by ID. Keys that don't fit one reply are fetched by ID from a later `first_segment`.
struct OpenRequest {
  bool wants_local = false;
  std::uint64_t region_id = 0;
  std::uint32_t first_segment = 0;
  std::string_view name;
  std::uint64_t host = 0;   ///< The client's `local::host_identity`.
  std::uint64_t after = 0;  ///< If the name stands for this ID, the answer is `not_found`.
  bool watch = false;       ///< With `not_found`, the name's next change is to be told in a `notice`.

  void encode(Writer& out) const;
  static OpenRequest decode(Reader& in);
};

/// One registration of a region. It starts where the one before it ends.
struct Segment {
  std::uint64_t end = 0;
  std::uint32_t key = 0;
};

/// Where a client on the same host fetches the region's descriptor.
struct LocalOffer {
  enum class State : std::uint8_t { not_asked, offered, turned_off, wrapped, other_host, no_descriptor, not_for_token };
  State state = State::not_asked;
  std::uint64_t socket = 0;
  std::uint64_t ticket = 0;
  std::uint32_t status_slot = 0;
};

/// Where a client on the same host fetches shared memory for its connection. Its slot is 0.
struct RingsOffer {
  LocalOffer offer;
  std::uint64_t host = 0;

  void encode(Writer& out) const { out.put(offer.state, offer.socket, offer.ticket, host); }
  static RingsOffer decode(Reader& in);
};

/// Where else the server can be reached, and how many streams it has threads for.
struct LinksReply {
  static constexpr std::size_t most_addresses = 32;

  std::uint32_t threads = 0;
  std::vector<std::string> addresses;

  void encode(Writer& out) const;
  static LinksReply decode(Reader& in);
};

struct OpenReply {
  static constexpr std::size_t most_segments = 128;

  std::uint64_t region_id = 0;
  std::uint64_t size = 0;
  std::uint64_t address = 0;
  bool writable = false;
  bool executable = false;
  std::uint64_t published = 0;  ///< In microseconds since 1970.
  std::string_view digest;
  LocalOffer local;
  std::vector<Segment> segments;
  std::uint64_t host = 0;  ///< The server's `local::host_identity`.
  /// Only for a region on a GPU. Unless it is empty, it says why this connection's device can't reach the region,
  /// whose key is then worthless.
  std::optional<std::string_view> gpu_obstacle{};

  void encode(Writer& out) const;
  static OpenReply decode(Reader& in);
};

/// The reply to `open_folder`. The version is held until a `close` names its ID, and `folder_method` lists it.
struct FolderReply {
  std::uint64_t folder_id = 0;
  std::uint64_t listing_size = 0;

  void encode(Writer& out) const { out.put(folder_id, listing_size); }
  static FolderReply decode(Reader& in);
};

/// The body of `close` (region and folder IDs), `cancel` (request IDs) and `disconnect`. Their replies are empty.
struct IdList {
  static constexpr std::size_t most = 128;

  std::vector<std::uint64_t> ids;

  void encode(Writer& out) const;
  static IdList decode(Reader& in);
};

// The reply to `atomic` is the old value.

struct AtomicRequest {
  enum class Kind : std::uint8_t { fetch_add, compare_exchange };
  Kind kind = Kind::fetch_add;
  std::uint64_t region_id = 0;
  std::uint64_t offset = 0;
  std::uint64_t operand = 0;
  std::uint64_t expected = 0;

  /// Acts on 8 aligned bytes, and returns what they held.
  std::uint64_t apply(std::byte* target) const;

  void encode(Writer& out) const { out.put(kind, region_id, offset, operand, expected); }
  static AtomicRequest decode(Reader& in);
};

/// Client memory that the server may use, under a key, until it replies.
struct Span {
  std::uint64_t address;
  std::uint32_t length;
  std::uint32_t key;
};

/// A payload of at most this many bytes may travel in the message, with no key.
inline constexpr std::size_t max_inline_payload = 448;
inline constexpr std::size_t max_spans = 16;

/// Up to `max_spans` of them, in place, so that a call allocates nothing.
class Spans {
 public:
  Spans(std::initializer_list<Span> spans = {}) {
    for (const Span& span : spans) push_back(span);
  }
  Spans(const Spans& other) { *this = other; }
  Spans& operator=(const Spans& other) {
    if (this != &other) std::copy_n(other.begin(), size_ = other.size_, spans_.begin());
    return *this;
  }

  void push_back(const Span& span) { spans_.at(size_++) = span; }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] const Span* begin() const { return spans_.data(); }
  [[nodiscard]] const Span* end() const { return begin() + size_; }

 private:
  std::size_t size_ = 0;
  std::array<Span, max_spans> spans_;
};

struct CallRequest {
  std::string_view method;
  ConstBytes args;
  std::uint64_t input_size = 0;
  std::uint64_t output_space = 0;
  ConstBytes inline_input;  ///< All of the input, or else empty.
  Spans input_spans;        ///< Otherwise these cover it exactly.
  Spans output_spans;       ///< Cover `output_space` exactly; none if that is small enough to be inline.

  void encode(Writer& out) const;
  static CallRequest decode(Reader& in);
};

struct CallReply {
  ConstBytes result;
  std::uint64_t output_size = 0;
  ConstBytes inline_output;  ///< All of the output, or else empty: it has been written to the spans.

  void encode(Writer& out) const;
  static CallReply decode(Reader& in);
};

// Methods that every server has. The output of the first two is in wire/reports.hpp.
inline constexpr std::string_view reserved_prefix = "longarm.";
inline constexpr std::string_view list_method = "longarm.list";
inline constexpr std::string_view status_method = "longarm.status";
inline constexpr std::string_view discard_method = "longarm.discard";
/// Its args are a folder ID (`u64`), and its output is as that of `list_method`, with names within the folder.
inline constexpr std::string_view folder_method = "longarm.folder";

/// A server that hosts a registry has these too. See registry/hosted/protocol.hpp.
inline constexpr std::string_view register_method = "longarm.register";
inline constexpr std::string_view services_method = "longarm.services";

/// Whether a method only describes the server. Its calls are left out of the counters.
inline bool is_report(std::string_view method) {
  return method == list_method || method == status_method || method == folder_method || method == services_method;
}

}  // namespace longarm::wire
