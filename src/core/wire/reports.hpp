#pragma once
// The output of the built-in methods that describe a server: records behind their lengths.
// Each `decode` throws `protocol`.

#include <array>
#include <longarm/status.hpp>

namespace longarm::wire {

inline constexpr std::array counter_fields{&ServerCounters::connections_accepted,
                                           &ServerCounters::refused_full,
                                           &ServerCounters::refused_unauthenticated,
                                           &ServerCounters::refused_other,
                                           &ServerCounters::clients_dropped,
                                           &ServerCounters::calls,
                                           &ServerCounters::calls_failed,
                                           &ServerCounters::call_input_bytes,
                                           &ServerCounters::call_output_bytes,
                                           &ServerCounters::atomics,
                                           &ServerCounters::requests_refused};

std::string encode_regions(const std::vector<RegionInfo>& regions);
std::vector<RegionInfo> decode_regions(ConstBytes report);

std::string encode_status(const ServerStatus& status);
ServerStatus decode_status(ConstBytes report);

}  // namespace longarm::wire
