#include "wire/messages.hpp"

#include <xxhash.h>

#include <atomic>

#include "base/text.hpp"

namespace longarm::wire {
namespace {

constexpr std::size_t max_obstacle_size = 512;

constexpr std::size_t span_size = 16;
static_assert(Header::size + 2 + max_name_size + 2 + max_args_size + 16 + 2 + 4 + max_spans * span_size +
                  std::max(max_inline_payload, max_spans* span_size) <=
              max_message_size);

ConstBytes get_at_most(Reader& in, std::size_t most, std::string_view what) {
  const ConstBytes bytes = in.get_sized();
  if (bytes.size() > most) fail(Errc::protocol, "{} has {} bytes, but the limit is {}", what, bytes.size(), most);
  return bytes;
}

std::size_t get_count(Reader& in, std::size_t most, std::string_view what) {
  const auto count = in.get<std::uint16_t>();
  if (count > most) fail(Errc::protocol, "a message has {} {}, but the limit is {}", count, what, most);
  return count;
}

void put_spans(Writer& out, const Spans& spans) {
  out.put(static_cast<std::uint16_t>(spans.size()));
  for (const Span& span : spans) out.put(span.address, span.length, span.key);
}

/// Returns the bytes that they cover.
std::uint64_t get_spans(Reader& in, Spans& spans) {
  std::uint64_t total = 0;
  for (std::size_t left = get_count(in, max_spans, "spans"); left > 0; --left) {
    Span span{};
    in.get_into(span.address, span.length, span.key);
    if (span.length == 0 || span.address + span.length < span.address) {
      fail(Errc::protocol, "a payload's span is empty, or wraps around");
    }
    spans.push_back(span);
    total += span.length;
  }
  return total;
}

}  // namespace

void Failure::encode(Writer& out) const {
  constexpr std::size_t longest = 1900;
  out.put(may_have_run, needed);
  out.put_sized(message.substr(0, longest));
}

Failure Failure::decode(Reader& in) {
  Failure failure;
  in.get_into(failure.may_have_run, failure.needed);
  failure.message = in.get_sized().text();
  return failure;
}

std::uint64_t name_hash(std::string_view name) { return XXH3_64bits(name.data(), name.size()); }

std::uint64_t folder_id(const std::vector<RegionInfo>& regions) {
  std::uint64_t id = 0;
  for (const RegionInfo& region : regions)
    id = XXH3_64bits_withSeed(region.name.data(), region.name.size(), id ^ region.id);
  return std::max<std::uint64_t>(id, 1);
}

FolderReply FolderReply::decode(Reader& in) {
  FolderReply reply;
  in.get_into(reply.folder_id, reply.listing_size);
  if (reply.folder_id == 0) fail(Errc::protocol, "a folder has no ID");
  return reply;
}

void OpenRequest::encode(Writer& out) const {
  out.put(wants_local, region_id, first_segment);
  out.put_sized(name);
  out.put(host, after, watch);
}

OpenRequest OpenRequest::decode(Reader& in) {
  OpenRequest request;
  in.get_into(request.wants_local, request.region_id, request.first_segment);
  request.name = get_at_most(in, max_name_size, "a region name").text();
  in.get_into(request.host, request.after, request.watch);
  return request;
}

void OpenReply::encode(Writer& out) const {
  out.put(region_id, size, address, writable, executable, published, local.state, local.socket, local.ticket,
          local.status_slot);
  out.put_sized(digest);
  out.put(static_cast<std::uint16_t>(segments.size()));
  for (const Segment& segment : segments) out.put(segment.end, segment.key);
  out.put(host, gpu_obstacle.has_value());
  if (gpu_obstacle) out.put_sized(gpu_obstacle->substr(0, max_obstacle_size));
}

OpenReply OpenReply::decode(Reader& in) {
  OpenReply reply;
  in.get_into(reply.region_id, reply.size, reply.address, reply.writable, reply.executable, reply.published,
              reply.local.state, reply.local.socket, reply.local.ticket, reply.local.status_slot);
  if (reply.region_id == 0 || reply.address + reply.size < reply.address) {
    fail(Errc::protocol, "a region has no ID, or wraps around");
  }
  reply.digest = get_at_most(in, 128, "a digest").text();
  reply.segments.resize(get_count(in, most_segments, "segments"));
  std::uint64_t start = 0;
  for (Segment& segment : reply.segments) {
    in.get_into(segment.end, segment.key);
    if (segment.end <= start || segment.end > reply.size) fail(Errc::protocol, "a region's segments are out of order");
    start = segment.end;
  }
  if (reply.segments.empty() && reply.size != 0) fail(Errc::protocol, "a region has no segments");
  in.get_into(reply.host);
  if (in.get<bool>()) reply.gpu_obstacle = get_at_most(in, max_obstacle_size, "a reason").text();
  return reply;
}

RingsOffer RingsOffer::decode(Reader& in) {
  RingsOffer rings;
  in.get_into(rings.offer.state, rings.offer.socket, rings.offer.ticket, rings.host);
  return rings;
}

void LinksReply::encode(Writer& out) const {
  const std::size_t count = std::min(addresses.size(), most_addresses);
  out.put(threads, static_cast<std::uint16_t>(count));
  for (std::size_t index = 0; index < count; ++index) out.put_sized(addresses[index]);
}

LinksReply LinksReply::decode(Reader& in) {
  LinksReply reply;
  in.get_into(reply.threads);
  reply.addresses.resize(get_count(in, most_addresses, "addresses"));
  for (std::string& address : reply.addresses) address = in.get_sized().text();
  return reply;
}

void IdList::encode(Writer& out) const {
  out.put(static_cast<std::uint16_t>(ids.size()));
  for (const std::uint64_t id : ids) out.put(id);
}

IdList IdList::decode(Reader& in) {
  IdList list;
  list.ids.resize(get_count(in, most, "IDs"));
  for (std::uint64_t& id : list.ids) in.get_into(id);
  return list;
}

std::uint64_t AtomicRequest::apply(std::byte* target) const {
  const std::atomic_ref value(*reinterpret_cast<std::uint64_t*>(target));
  if (kind == Kind::fetch_add) return value.fetch_add(operand);
  std::uint64_t before = expected;
  value.compare_exchange_strong(before, operand);
  return before;
}

AtomicRequest AtomicRequest::decode(Reader& in) {
  AtomicRequest request;
  in.get_into(request.kind, request.region_id, request.offset, request.operand, request.expected);
  if (request.kind > Kind::compare_exchange) fail(Errc::protocol, "an atomic is of an unknown kind");
  return request;
}

void CallRequest::encode(Writer& out) const {
  out.put_sized(method);
  out.put_sized(args);
  out.put(input_size, output_space);
  out.put_sized(inline_input);
  put_spans(out, input_spans);
  put_spans(out, output_spans);
}

CallRequest CallRequest::decode(Reader& in) {
  CallRequest request;
  request.method = get_at_most(in, max_name_size, "a method name").text();
  request.args = get_at_most(in, max_args_size, "a call's args").text();
  in.get_into(request.input_size, request.output_space);
  request.inline_input = get_at_most(in, max_inline_payload, "an inline input");
  const std::uint64_t spanned_input = get_spans(in, request.input_spans);
  if (request.inline_input.size() + spanned_input != request.input_size ||
      (spanned_input != 0 && !request.inline_input.empty())) {
    fail(Errc::protocol, "a call's input doesn't match its size");
  }
  const std::uint64_t spanned_output = get_spans(in, request.output_spans);
  if (spanned_output != request.output_space && (spanned_output != 0 || request.output_space > max_inline_payload)) {
    fail(Errc::protocol, "a call's output space doesn't match its size");
  }
  return request;
}

void CallReply::encode(Writer& out) const {
  out.put_sized(result);
  out.put(output_size);
  out.put_sized(inline_output);
}

CallReply CallReply::decode(Reader& in) {
  CallReply reply;
  reply.result = get_at_most(in, max_args_size, "a call's result");
  in.get_into(reply.output_size);
  reply.inline_output = get_at_most(in, max_inline_payload, "an inline output");
  if (reply.inline_output.size() != (reply.output_size <= max_inline_payload ? reply.output_size : 0)) {
    fail(Errc::protocol, "a call's output doesn't match its size");
  }
  return reply;
}

}  // namespace longarm::wire
