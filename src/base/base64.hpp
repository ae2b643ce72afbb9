#pragma once

#include <string>
#include <string_view>

namespace longarm {

std::string to_base64(std::string_view bytes);
/// Throws `std::invalid_argument`.
std::string from_base64(std::string_view text);

}  // namespace longarm
