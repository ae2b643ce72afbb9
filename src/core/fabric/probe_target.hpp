#pragma once
// Soft-iWARP (Linux 6.12) can't take an empty READ: if it is sending when one arrives, it answers with the length
// of whatever it sent last, which ends the connection. So it offers its peers one byte that they may always read
// instead, and names it behind the longest private data of its request or reply.

#include <cstdint>
#include <longarm/bytes.hpp>
#include <optional>
#include <vector>

namespace longarm::fabric {

struct ProbeTarget {
  std::uint64_t address = 0;
  std::uint32_t key = 0;

  /// `data`, zeros up to `most_data`, "LMRK", and then the key and the address, little-endian.
  [[nodiscard]] std::vector<std::byte> behind(ConstBytes data, std::size_t most_data) const {
    std::vector<std::byte> whole(data.begin(), data.end());
    whole.resize(most_data);
    for (const char letter : tag) whole.push_back(static_cast<std::byte>(letter));
    for (std::size_t i = 0; i < sizeof key; ++i) whole.push_back(static_cast<std::byte>(key >> (8 * i)));
    for (std::size_t i = 0; i < sizeof address; ++i) whole.push_back(static_cast<std::byte>(address >> (8 * i)));
    return whole;
  }

  /// Cuts the probe target off a peer's private data, if it has one.
  static std::optional<ProbeTarget> take_from(std::vector<std::byte>& data, std::size_t most_data) {
    if (data.size() < most_data + tag.size() + sizeof key + sizeof address) return std::nullopt;
    if (ConstBytes(&data[most_data], tag.size()).text() != tag) return std::nullopt;
    ProbeTarget found;
    const std::byte* next = &data[most_data + tag.size()];
    for (std::size_t i = 0; i < sizeof key; ++i) found.key |= std::to_integer<std::uint32_t>(*next++) << (8 * i);
    for (std::size_t i = 0; i < sizeof address; ++i)
      found.address |= std::to_integer<std::uint64_t>(*next++) << (8 * i);
    data.resize(most_data);
    return found;
  }

 private:
  static constexpr std::string_view tag = "LMRK";
};

}  // namespace longarm::fabric
