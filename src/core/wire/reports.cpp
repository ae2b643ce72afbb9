#include "wire/reports.hpp"

#include "base/fields.hpp"
#include "wire/messages.hpp"

namespace longarm::wire {
namespace {

// A report is its fields in the order of their table. A list is a count (`u32`), and then its items.

struct ReportWriter {
  void put(Field auto field) { bytes += ConstBytes(&field, sizeof field).text(); }
  void put(Duration duration) { put(static_cast<std::uint64_t>(duration.count())); }
  void put(WallTime time) { put(to_wire(time)); }
  void put(const std::string& text) {
    const auto size = static_cast<std::uint16_t>(std::min<std::size_t>(text.size(), UINT16_MAX));
    put(size);
    bytes.append(text, 0, size);
  }
  template <class Item>
  void put(const std::vector<Item>& items) {
    put(static_cast<std::uint32_t>(items.size()));
    for (const Item& item : items) put(item);
  }
  void put(const Report auto& report) {
    fields(report, [&](const char*, const auto& field, auto...) { put(field); });
  }

  std::string bytes;
};

struct ReportReader {
  void get(std::unsigned_integral auto& field) { in.get_into(field); }
  void get(Duration& duration) { duration = Duration(in.get<std::uint64_t>() & 0xff'ffff'ffffU); }
  void get(WallTime& time) { time = wall_time(in.get<std::uint64_t>()); }
  void get(std::string& text) { text = in.get_sized().text(); }
  void get(Access& access) { access = in.get<Access>() == Access::read_write ? Access::read_write : Access::read; }
  void get(Transport& transport) {
    transport = in.get<Transport>() == Transport::rdma ? Transport::rdma : Transport::tcp;
  }
  void get(Encrypt& encrypt) { encrypt = static_cast<Encrypt>(in.get<std::uint32_t>() % 3); }
  /// Each item takes some bytes, so a false count runs out of them.
  template <class Item>
  void get(std::vector<Item>& items) {
    for (auto left = in.get<std::uint32_t>(); left > 0; --left) get(items.emplace_back());
  }
  void get(Report auto& report) {
    fields(report, [&](const char*, auto& field, auto...) { get(field); });
  }

  Reader in;
};

std::string encode_report(const auto& report) {
  ReportWriter writer;
  writer.put(report);
  return std::move(writer.bytes);
}

template <class Whole>
Whole decode_report(ConstBytes bytes) {
  Whole report;
  ReportReader{Reader(bytes)}.get(report);
  return report;
}

}  // namespace

std::string encode_regions(const std::vector<RegionInfo>& regions) { return encode_report(regions); }

std::vector<RegionInfo> decode_regions(ConstBytes report) { return decode_report<std::vector<RegionInfo>>(report); }

std::string encode_status(const ServerStatus& status) { return encode_report(status); }

ServerStatus decode_status(ConstBytes report) { return decode_report<ServerStatus>(report); }

}  // namespace longarm::wire
