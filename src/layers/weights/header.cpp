#include "weights/header.hpp"

#include <algorithm>
#include <iterator>

#include "base/error.hpp"
#include "base/invariant.hpp"
#include "base/text.hpp"
#include "weights/dtypes.hpp"
#include "weights/json_walk.hpp"

namespace longarm::weights {
namespace {

template <class... Args>
[[noreturn]] void refuse_file(std::string_view file, fmt::format_string<Args...> format, Args&&... args) {
  fail(Errc::corrupt, "{} is not a valid safetensors file: {}", quote(file),
       fmt::vformat(format, fmt::make_format_args(args...)));
}

/// Builds a header from the values of its JSON, checking each tensor as it ends.
class HeaderBuilder {
 public:
  using Kind = JsonValue::Kind;

  explicit HeaderBuilder(std::string_view file) : file_(file) {}

  void take(const JsonValue& value) {
    if (value.path.empty()) {
      if (value.kind != Kind::object) refuse_file(file_, "its header is not a JSON object");
    } else if (value.path[0] == "__metadata__") {
      take_metadata(value);
    } else if (value.path.size() == 1) {
      end_entry();
      entry_ = Entry{.name = value.path[0], .dtype{}, .shape{}};
      if (value.kind != Kind::object) refuse_entry("is not described by an object");
    } else if (value.path[1] == "dtype") {
      if (value.kind != Kind::string || std::exchange(seen_.dtype, true)) refuse_entry("needs one string as its dtype");
      entry_->dtype = value.text;
    } else if (value.path[1] == "shape") {
      take_counts(value, seen_.shape, entry_->shape, max_dimensions);
    } else if (value.path[1] == "data_offsets") {
      take_counts(value, seen_.offsets, offsets_, 2);
    }
  }

  Header finish() {
    end_entry();
    return std::move(header_);
  }

 private:
  [[noreturn]] void refuse_entry(std::string_view fault) const {
    refuse_file(file_, "tensor {} {}", quote_briefly(entry_->name), fault);
  }

  void check_limit(std::size_t count, std::size_t limit, std::string_view what) const {
    if (count > limit) fail(Errc::too_large, "{} has more than {} {}, which is the limit", quote(file_), limit, what);
  }

  void take_metadata(const JsonValue& value) {
    if (value.path.size() == 1 && (value.kind == Kind::object || value.kind == Kind::null)) return;
    if (value.path.size() == 1 || value.kind != Kind::string) {
      refuse_file(file_, "its __metadata__ must map strings to strings");
    }
    header_.metadata[value.path[1]] = value.text;
    check_limit(header_.metadata.size(), max_metadata_keys, "keys in its metadata");
  }

  void take_counts(const JsonValue& value, bool& seen, Shape& counts, std::size_t most) const {
    if (value.path.size() == 2 && value.kind == Kind::array && !std::exchange(seen, true)) return;
    if (value.path.size() == 2 || value.kind != Kind::count || counts.size() == most) {
      refuse_entry(fmt::format("needs one list of at most {} whole numbers as its {}", most, value.path[1]));
    }
    counts.push_back(value.count);
  }

  void end_entry() {
    if (!entry_) return;
    if (!seen_.dtype || !seen_.shape || offsets_.size() != 2)
      refuse_entry("needs a dtype, a shape and two data_offsets");
    const unsigned bits = bits_of(entry_->dtype);
    if (bits == 0) refuse_entry("has the unknown dtype " + quote_briefly(entry_->dtype));
    const std::optional<std::uint64_t> size = size_of(entry_->shape, bits);
    if (!size) {
      refuse_entry(fmt::format("is {} {}, whose size overflows or is not whole bytes", entry_->dtype,
                               format_shape(entry_->shape)));
    }
    entry_->begin = offsets_[0];
    entry_->end = offsets_[1];
    if (entry_->end < entry_->begin || entry_->end - entry_->begin != *size) {
      refuse_entry(fmt::format("is {} {}, which takes {} bytes, but its data_offsets are {}", entry_->dtype,
                               format_shape(entry_->shape), *size, format_shape(offsets_)));
    }
    check_limit(dimensions_ += entry_->shape.size(), max_dimensions_in_all, "dimensions in its tensors' shapes");
    header_.entries.push_back(std::move(*entry_));
    check_limit(header_.entries.size(), max_tensors, "tensors");
    entry_.reset();
    offsets_.clear();
    seen_ = {};
  }

  struct Fields {
    bool dtype = false;
    bool shape = false;
    bool offsets = false;
  };

  std::string_view file_;
  Header header_;
  std::size_t dimensions_ = 0;
  // Of the tensor that is being read.
  std::optional<Entry> entry_;
  Shape offsets_;
  Fields seen_;
};

void check_entries_tile_data(const Header& header, std::uint64_t data_size, std::string_view file) {
  std::vector<const Entry*> in_order;
  in_order.reserve(header.entries.size());
  for (const Entry& entry : header.entries) in_order.push_back(&entry);
  std::sort(in_order.begin(), in_order.end(),
            [](const Entry* a, const Entry* b) { return std::pair(a->begin, a->end) < std::pair(b->begin, b->end); });
  std::uint64_t reached = 0;
  for (const Entry* entry : in_order) {
    if (entry->begin != reached) {
      refuse_file(file, "tensor {} starts at byte {} of the data, {} at {}", quote_briefly(entry->name), entry->begin,
                  entry->begin < reached ? "overlapping one that ends" : "after a gap that starts", reached);
    }
    reached = entry->end;
  }
  if (reached != data_size) {
    refuse_file(file, "its tensors take {} bytes, but {} follow the header{}", reached, data_size,
                reached > data_size ? "; it may have been cut short" : "");
  }
}

}  // namespace

std::uint64_t find_data_start(ConstBytes start, std::uint64_t file_size, std::string_view file) {
  if (file_size < length_field_size) refuse_file(file, "it has only {} bytes", file_size);
  LONGARM_INVARIANT(start.size() >= length_field_size);
  if (start.text().starts_with("version ")) refuse_file(file, "it looks like a Git LFS pointer; run git lfs pull");
  std::uint64_t length = 0;
  for (std::size_t i = length_field_size; i-- > 0;) length = length << 8U | std::to_integer<std::uint64_t>(start[i]);
  if (length > max_header_size) {
    refuse_file(file, "its header claims {} bytes, and the limit is {}", length, max_header_size);
  }
  if (length > file_size - length_field_size) {
    refuse_file(file, "its header claims {} bytes, but the whole file has {}; it may have been cut short", length,
                file_size);
  }
  return length_field_size + length;
}

Header parse_header(ConstBytes start, std::uint64_t file_size, std::string_view file) {
  const std::uint64_t data_start = find_data_start(start, file_size, file);
  LONGARM_INVARIANT(start.size() >= data_start);
  HeaderBuilder builder(file);
  walk_json(start.text().substr(length_field_size, data_start - length_field_size),
            "the safetensors header of " + quote(file), [&](const JsonValue& value) { builder.take(value); });
  Header header = builder.finish();
  header.data_start = data_start;

  std::vector<Entry>& entries = header.entries;
  const auto by_name = [](const Entry& a, const Entry& b) { return a.name < b.name; };
  if (!std::is_sorted(entries.begin(), entries.end(), by_name)) std::sort(entries.begin(), entries.end(), by_name);
  const auto twice = std::adjacent_find(entries.begin(), entries.end(), std::not_fn(by_name));
  if (twice != entries.end()) refuse_file(file, "it has tensor {} twice", quote_briefly(twice->name));
  check_entries_tile_data(header, file_size - data_start, file);
  return header;
}

std::string encode_header(const Header& header) {
  std::string text(length_field_size, '\0');
  text += R"({"__metadata__":{)";
  const char* separator = "";
  for (const auto& [key, value] : header.metadata) {
    text += fmt::format("{}{}:{}", std::exchange(separator, ","), json_string(key), json_string(value));
  }
  text += '}';
  for (const Entry& entry : header.entries) {
    text += fmt::format(R"(,{}:{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})", json_string(entry.name),
                        entry.dtype, format_shape(entry.shape), entry.begin, entry.end);
  }
  text += '}';
  pad_header(text, text.size());
  return text;
}

void pad_header(std::string& encoded, std::uint64_t data_start) {
  LONGARM_INVARIANT(data_start >= encoded.size());
  encoded.resize(data_start, ' ');
  const std::uint64_t length = data_start - length_field_size;
  for (std::size_t i = 0; i < length_field_size; ++i) encoded[i] = static_cast<char>(length >> (8 * i));
}

}  // namespace longarm::weights
