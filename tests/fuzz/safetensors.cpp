// Fuzzes all that a reader of weights takes from a peer. An input is the JSON of one file's header or more, each
// ended by a newline. A file must be refused as `corrupt`, or else survive being encoded again; and a plan for
// whole tensors must stay inside the files and fill its targets.

#include <cstdlib>

#include "weights/dtypes.hpp"
#include "weights/file_choice.hpp"
#include "weights/plan.hpp"

namespace {

using namespace longarm;
using namespace longarm::weights;

void require(bool condition) {
  if (!condition) std::abort();
}

/// The size of the data is taken from the last number in a list, so that mutations often give a valid file.
Header parse_as_file(std::string_view json) {
  std::uint64_t data_size = 0;
  const std::size_t end = json.substr(0, json.rfind("]}")).size();
  for (const char digit : json.substr(0, end).substr(json.substr(0, end).find_last_not_of("0123456789") + 1)) {
    data_size = data_size * 10 + (digit - '0');
  }
  data_size %= INT64_MAX;
  std::string file = std::string(length_field_size, '\0').append(json);
  pad_header(file, file.size());
  Header header = parse_header(file, file.size() + data_size, "input");

  const std::string encoded = encode_header(header);
  try {
    const Header again = parse_header(encoded, encoded.size() + data_size, "encoded");
    require(again.entries == header.entries && again.metadata == header.metadata);
  } catch (const Error&) {
    std::abort();
  }
  return header;
}

void plan_whole_tensors(const Files& files, const TensorIndex& catalog) {
  for (const TensorInfo& tensor : catalog.tensors()) {
    const Tensor target{
        .name = tensor.name, .dtype = tensor.dtype, .shape = tensor.shape, .bytes = {nullptr, tensor.size}};
    const LoadPlan plan(catalog, {&target, 1});
    std::uint64_t filled = 0;
    for (const ShardCopy& piece : plan.pieces()) {
      const Place place = catalog.shards(piece.tensor)[piece.shard].places.front();
      const Entry& entry = files[place.file]->header.entries[place.entry];
      std::uint64_t from_end = piece.block.from + piece.block.run;
      std::uint64_t to_end = piece.block.to + piece.block.run;
      for (const Axis& axis : piece.block.axes) {
        from_end += (axis.count - 1) * axis.from_stride;
        to_end += (axis.count - 1) * axis.to_stride;
      }
      require(from_end <= entry.end - entry.begin && to_end <= tensor.size);
      filled += piece.block.size();
    }
    require(filled == tensor.size);
  }
}

void expect_clear_errors(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    require(error.errc() == Errc::corrupt || error.errc() == Errc::invalid_argument);
    require(std::string_view(error.what()).find('\n') == std::string_view::npos);
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view input = ConstBytes(data, size).text();
  expect_clear_errors([&] { parse_header(input, size, "input"); });
  expect_clear_errors([&] { parse_index(input, "input"); });

  std::vector<Header> headers;
  expect_clear_errors([&] {
    for (std::size_t start = 0, end = 0; (end = input.find('\n', start)) != std::string_view::npos; start = end + 1) {
      headers.push_back(parse_as_file(input.substr(start, end - start)));
    }
  });
  for (const bool published : {false, true}) {
    expect_clear_errors([&] {
      Files files;
      for (const Header& header : headers) {
        files.push_back(std::make_shared<FileLayout>(published ? parse_rank_file("input", header)
                                                               : FileLayout{.name = "input", .header = header}));
      }
      plan_whole_tensors(files, published ? TensorIndex::of_ranks(files) : TensorIndex::of_checkpoint(files, {}));
    });
  }
  return 0;
}
