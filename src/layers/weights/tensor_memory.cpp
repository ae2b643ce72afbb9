#include "weights/tensor_memory.hpp"

#include <algorithm>
#include <longarm/gpu.hpp>

#include "base/digest.hpp"
#include "weights/dtypes.hpp"
#include "weights/held_digests.hpp"
#include "weights/slice.hpp"

namespace longarm::weights {

void edit_on_host(Bytes memory, const std::function<void(std::byte*)>& edit) {
  if (!is_on_gpu(memory)) return edit(memory.data());
  std::vector<std::byte> on_host(memory.size());
  copy_bytes(on_host, memory);
  edit(on_host.data());
  copy_bytes(memory, on_host);
}

void unpack_into(const Tensor& target, ConstBytes packed) {
  if (packed.empty()) return;
  const Block block = Slice(target).unpacking();
  if (block.axes.empty()) return copy_bytes(target.bytes.first(packed.size()), packed);
  edit_on_host(target.bytes, [&](std::byte* memory) { block.copy(packed.data(), memory); });
}

std::vector<Tensor> cut_into_boxes(const Tensor& tensor, std::uint64_t most_elements) {
  const std::uint64_t elements = count_of(tensor.shape);
  if (elements <= most_elements) return {tensor};
  const Slice slice(tensor);
  const std::size_t along =
      std::ranges::find_if(tensor.shape, [](std::uint64_t length) { return length > 1; }) - tensor.shape.begin();
  const std::uint64_t length = tensor.shape[along];
  const std::uint64_t thickness = std::max<std::uint64_t>(most_elements / (elements / length), 1);
  std::vector<Tensor> boxes;
  for (std::uint64_t done = 0; done < length; done += thickness) {
    Tensor box = tensor;
    box.strides = slice.unit_strides();
    box.start.resize(box.shape.size());
    box.start[along] += done * (box.step.empty() ? 1 : box.step[along]);
    box.shape[along] = std::min(thickness, length - done);
    std::uint64_t reach = slice.unit_size();
    for (std::size_t d = 0; d < box.shape.size(); ++d) reach += (box.shape[d] - 1) * box.strides[d];
    box.bytes = tensor.bytes.subspan(done * box.strides[along], reach);
    std::ranges::move(cut_into_boxes(box, most_elements), std::back_inserter(boxes));
  }
  return boxes;
}

std::string fingerprint_of(const Tensor& tensor, bool samples_only) {
  if (has_no_elements(tensor.shape)) return {};
  const Block block = Slice(tensor).unpacking();
  if (!samples_only) return digest_of_target(block, tensor.bytes);
  const std::uint64_t count = is_on_gpu(tensor.bytes) ? 2 : 8;  // Each costs a GPU a round trip.
  std::array<std::byte, 256> buffer{};
  const Bytes sample = Bytes(buffer).first(std::min<std::uint64_t>(buffer.size(), block.run));
  Digest digest;
  for (std::uint64_t index = 0; index < count; ++index) {
    std::uint64_t offset = (block.run - sample.size()) * index / (count - 1);
    for (const Axis& axis : block.axes) offset += (axis.count - 1) * index / (count - 1) * axis.to_stride;
    copy_bytes(sample, tensor.bytes.subspan(offset, sample.size()));
    digest.add(sample);
  }
  return digest.text();
}

}  // namespace longarm::weights
