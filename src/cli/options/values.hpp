#pragma once
// The value of an option, from its text. Each throws `invalid_argument` with an example of a good one.

#include <longarm/log.hpp>
#include <longarm/options.hpp>
#include <string>

namespace longarm::cli {

std::uint64_t to_size(const std::string& text);
Duration to_duration(const std::string& text);
unsigned to_number(const std::string& text, unsigned least, unsigned most);
unsigned to_count(const std::string& text, unsigned most = 1'000'000);
bool to_flag(const std::string& text);
LogLevel to_log_level(const std::string& text);
std::string to_address(const std::string& text);
std::string to_path(const std::string& text);

}  // namespace longarm::cli
