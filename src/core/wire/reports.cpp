#include "wire/reports.hpp"

#include "wire/messages.hpp"

namespace longarm::wire {
namespace {

// Each record's fields are named once, for both directions.
void visit(auto& field, ResourceUse& use) { field(use.used, use.limit); }

void visit(auto& field, RegionInfo& region) {
  field(region.name, region.size, region.access, region.id, region.digest, region.on_gpu, region.executable,
        region.published);
}

void visit(auto& field, ListenerInfo& listener) { field(listener.address, listener.transport, listener.device); }

void visit(auto& field, ConnectionInfo& client) {
  field(client.peer, client.transport, client.device, client.connected, client.read_depth, client.server_read_depth,
        client.queue_depth, client.credits, client.max_payload, client.server_id, client.shared_memory, client.token);
}

void visit(auto& field, DeviceStatus& device) {
  field(device.name, device.transport, device.up, device.registered_bytes, device.registrations_made, device.gpu_way);
  for (ResourceUse* use : {&device.queue_pairs, &device.registrations, &device.windows, &device.completion_queues,
                           &device.shared_receive_queues}) {
    visit(field, *use);
  }
}

void visit(auto& field, ServerStatus& status) {
  field(status.version, status.name, status.id, status.uptime, status.threads, status.max_clients, status.offers_local,
        status.needs_token, status.buffer_bytes);
  visit(field, status.call_input);
  for (const auto counter : counter_fields) field(status.counters.*counter);
}

void visit(auto& field, TokenUse& token) {
  field(token.name);
  for (const auto counter : counter_fields) field(token.counters.*counter);
}

void visit(auto& field, RegionUse& use) {
  field(use.token, use.name, use.opens, use.atomics, use.reads, use.read_bytes, use.writes, use.written_bytes);
}

void visit(auto& field, std::string& holder) { field(holder); }

struct FieldWriter {
  Writer& out;

  void operator()(const auto&... fields) { (put(fields), ...); }
  void put(Field auto field) { out.put(field); }
  void put(const std::string& text) { out.put_sized(text); }
  void put(Duration duration) { out.put(static_cast<std::uint64_t>(duration.count())); }
  void put(WallTime time) { out.put(to_wire(time)); }
};

struct FieldReader {
  Reader in;

  void operator()(auto&... fields) { (get(fields), ...); }
  void get(std::unsigned_integral auto& field) { in.get_into(field); }
  void get(std::string& text) { text = in.get_sized().text(); }
  void get(Duration& duration) { duration = Duration(in.get<std::uint64_t>() & 0xff'ffff'ffffU); }
  void get(WallTime& time) { time = wall_time(in.get<std::uint64_t>()); }
  void get(Access& access) { access = in.get<Access>() == Access::read_write ? Access::read_write : Access::read; }
  void get(Transport& transport) {
    transport = in.get<Transport>() == Transport::rdma ? Transport::rdma : Transport::tcp;
  }
};

/// A `holder` belongs to the `held` region before it.
enum class RecordKind : std::uint8_t {
  server = 1,
  listener = 2,
  region = 3,
  client = 4,
  device = 5,
  held = 6,
  holder = 7,
  token = 8,
  use = 9
};

template <class Record>
void append_record(std::string& report, RecordKind kind, Record record) {
  MessageSpace body;
  Writer fields(body);
  FieldWriter writer{fields};
  visit(writer, record);
  std::array<char, 3> head{};
  Writer(head).put(kind, static_cast<std::uint16_t>(fields.written().size()));
  report.append(head.data(), head.size()).append(ConstBytes(fields.written()).text());
}

template <class Record>
void append_records(std::string& report, RecordKind kind, const std::vector<Record>& records) {
  for (const Record& record : records) append_record(report, kind, record);
}

}  // namespace

std::string encode_regions(const std::vector<RegionInfo>& regions) {
  std::string report;
  append_records(report, RecordKind::region, regions);
  return report;
}

std::vector<RegionInfo> decode_regions(ConstBytes report) { return decode_status(report).regions; }

std::string encode_status(const ServerStatus& status) {
  std::string report = encode_regions(status.regions);
  append_record(report, RecordKind::server, status);
  append_records(report, RecordKind::listener, status.listeners);
  append_records(report, RecordKind::client, status.clients);
  append_records(report, RecordKind::device, status.devices);
  append_records(report, RecordKind::token, status.tokens);
  append_records(report, RecordKind::use, status.use);
  for (const HeldRegion& held : status.held) {
    append_record(report, RecordKind::held, held.region);
    append_records(report, RecordKind::holder, held.holders);
  }
  return report;
}

ServerStatus decode_status(ConstBytes report) {
  ServerStatus status;
  for (Reader in(report); !in.empty();) {
    const auto kind = in.get<RecordKind>();
    FieldReader reader{Reader(in.get_sized())};
    if (kind == RecordKind::server) visit(reader, status);
    if (kind == RecordKind::listener) visit(reader, status.listeners.emplace_back());
    if (kind == RecordKind::region) visit(reader, status.regions.emplace_back());
    if (kind == RecordKind::client) visit(reader, status.clients.emplace_back());
    if (kind == RecordKind::device) visit(reader, status.devices.emplace_back());
    if (kind == RecordKind::token) visit(reader, status.tokens.emplace_back());
    if (kind == RecordKind::use) visit(reader, status.use.emplace_back());
    if (kind == RecordKind::held) visit(reader, status.held.emplace_back().region);
    if (kind == RecordKind::holder) {
      if (status.held.empty()) fail(Errc::protocol, "a status names a holder before any region that is held");
      visit(reader, status.held.back().holders.emplace_back());
    }
  }
  return status;
}

}  // namespace longarm::wire
