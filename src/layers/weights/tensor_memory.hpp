#pragma once
// Reading and writing a checked tensor's memory, which may be strided and may be a GPU's.

#include <functional>
#include <longarm/weights.hpp>

namespace longarm::weights {

/// Runs `edit` on the memory, or on a copy on the host that is then written back.
void edit_on_host(Bytes memory, const std::function<void(std::byte*)>& edit);

/// Sets every element from host memory in which they are packed.
void unpack_into(const Tensor& target, ConstBytes packed);

/// Cuts a tensor into boxes of at most `most_elements`, in order.
std::vector<Tensor> cut_into_boxes(const Tensor& tensor, std::uint64_t most_elements);

/// A hash of all its elements, or else of a few spread over it.
std::string fingerprint_of(const Tensor& tensor, bool samples_only);

}  // namespace longarm::weights
