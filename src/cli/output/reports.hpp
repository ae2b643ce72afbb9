#pragma once
// What the commands find out. Each has a form for people and one in JSON.

#include <longarm/bucket.hpp>
#include <longarm/call.hpp>
#include <longarm/error.hpp>
#include <longarm/files.hpp>
#include <longarm/status.hpp>
#include <longarm/store.hpp>

namespace longarm::cli {

struct StatusReport {
  ServerStatus server;
  std::vector<StoreStatus> stores;
};

/// All the servers at one address. At least one has answered.
struct ServiceReport {
  std::vector<StatusReport> servers;
  std::vector<std::pair<std::string, std::string>> silent;  ///< The address of each other one, and its error.

  /// Each store of the servers that have answered, summed over them.
  [[nodiscard]] std::vector<StoreStatus> store_totals() const;
};

struct ValueReport {
  std::uint64_t size = 0;
  std::optional<std::string_view> value{};
};

struct ServeReport {
  StatusReport status;
  std::vector<std::string> addresses;
  std::string metrics;
};

struct TransferReport {
  Transport transport = Transport::tcp;
  std::string fallback_reason;
  std::uint64_t regions = 1;
  std::uint64_t bytes = 0;
  std::chrono::nanoseconds elapsed{};
};

struct CheckReport {
  std::size_t regions = 0;
  std::size_t copies = 0;
  std::size_t stores = 0;
  std::size_t buckets = 0;
  std::size_t tokens = 0;
};

struct SyncReport {
  SyncReport(const SyncResult& result, std::chrono::nanoseconds elapsed)
      : fetched{result.transport, result.fallback_reason, result.fetched, result.bytes, elapsed},
        unchanged(result.unchanged),
        deleted(result.deleted) {}

  TransferReport fetched;
  std::uint64_t unchanged;
  std::uint64_t deleted;
};

struct PushReport {
  PushResult result;
  std::chrono::nanoseconds elapsed{};
};

struct RemoveReport {
  std::uint64_t count = 0;
  std::string_view noun;
};

struct BenchReport {
  std::string_view operation;
  Transport transport = Transport::tcp;
  std::string fallback_reason;
  std::uint64_t size = 0;
  unsigned batch = 0;
  unsigned clients = 0;
  std::uint64_t operations = 0;
  std::chrono::nanoseconds elapsed{};
  std::chrono::nanoseconds connecting{};
  double p50_us = 0;
  double p99_us = 0;
  bool shared_memory = false;  ///< These two are as in the first connection's info.
  std::vector<LinkInfo> links;
};

struct Finding {
  enum class Level { ok, note, warning, problem };

  Level level = Level::ok;
  std::string subject;
  std::string text;  ///< Anything but `ok` ends with its remedy.
};

struct DoctorReport {
  std::vector<DeviceInfo> devices;
  std::vector<Finding> findings;

  void add(Finding::Level level, std::string subject, std::string text) {
    findings.push_back({level, std::move(subject), std::move(text)});
  }
  [[nodiscard]] std::size_t problems() const;
};

struct TokenReport {
  std::string token;
};

std::string_view name_of(Finding::Level level);
std::string_view name_of(Access access);
std::string format_id(std::uint64_t id);

/// A device's counted resources, by the names that JSON and metrics give them.
std::vector<std::pair<std::string, ResourceUse>> resources_of(const DeviceStatus& device);
/// A device's limits, by the names that `--limit` gives them.
std::vector<std::pair<std::string, std::uint64_t>> limits_of(const DeviceInfo& device);

std::string as_text(const std::vector<RegionInfo>& regions);
std::string as_text(const std::vector<ServiceInfo>& services);
/// With a blank line after it, or empty if there are none.
std::string stores_text(const std::vector<StoreStatus>& stores);
std::string as_text(const StatusReport& report);
std::string as_text(const ServeReport& report);
std::string as_text(const CheckReport& report);
std::string as_text(const SyncReport& report);
std::string as_text(const PushReport& report);
std::string as_text(const RemoveReport& report);
std::string as_text(const BenchReport& report);
std::string as_text(const DoctorReport& report);
std::string as_text(const TokenReport& report);

/// What a server has done in each second between two moments, as far as it can see.
std::string rates_text(const ServerStatus& earlier, const ServerStatus& now);

std::string as_json(const std::vector<RegionInfo>& regions);
std::string as_json(const std::vector<ServiceInfo>& services);
std::string as_json(const ServiceReport& report);
std::string as_json(const ValueReport& report);
std::string as_json(const ServeReport& report);
std::string as_json(const CheckReport& report);
std::string as_json(const SyncReport& report);
std::string as_json(const PushReport& report);
std::string as_json(const RemoveReport& report);
std::string as_json(const BenchReport& report);
std::string as_json(const DoctorReport& report);
std::string as_json(const TokenReport& report);
std::string as_json(const TransferReport& report);
std::string as_json(const Reply& reply);
std::string as_json(const Error& error);

template <class Report>
std::string format_report(const Report& report, bool json) {
  return json ? as_json(report) : as_text(report);
}

}  // namespace longarm::cli
