#include "weights/tensor_index.hpp"

#include <algorithm>
#include <tuple>

#include "base/error.hpp"
#include "base/text.hpp"
#include "weights/dtypes.hpp"
#include "weights/json_walk.hpp"

namespace longarm::weights {
namespace {

const Entry& entry_at(const Files& files, Place place) { return files[place.file]->header.entries[place.entry]; }

/// Calls `visit` for each name in order, with its places in the order of the files.
void for_each_name(const Files& files, const std::function<void(std::span<const Place>)>& visit) {
  std::vector<Place> places;
  for (std::size_t file = 0; file < files.size(); ++file) {
    for (std::size_t entry = 0; entry < files[file]->header.entries.size(); ++entry) places.push_back({file, entry});
  }
  const auto by_name = [&](Place a, Place b) { return entry_at(files, a).name < entry_at(files, b).name; };
  if (files.size() > 1) std::stable_sort(places.begin(), places.end(), by_name);
  for (auto first = places.begin(), last = first; first != places.end(); first = last) {
    while (last != places.end() && !by_name(*first, *last)) ++last;
    visit({first, last});
  }
}

Shape start_at(const Files& files, Place place) {
  const std::vector<Placement>& placements = files[place.file]->placements;
  const bool is_whole = placements.empty() || placements[place.entry].start.empty();
  return is_whole ? Shape(entry_at(files, place).shape.size()) : placements[place.entry].start;
}

struct Box {
  Shape start;
  Shape shape;
  std::vector<Place> places;
};

/// Puts together the shards that the ranks have published under one name.
class TensorAssembly {
 public:
  TensorAssembly(const Files& files, std::span<const Place> places)
      : files_(files), places_(places), first_(entry_at(files, places.front())) {}

  TensorInfo info() {
    Shape reached(first_.shape.size());
    std::optional<Shape> stated;
    for (const Place place : places_) {
      const Entry& entry = entry_at(files_, place);
      const auto& [start, whole] = files_[place.file]->placements[place.entry];
      if (entry.dtype != first_.dtype || entry.shape.size() != reached.size()) {
        refuse(fmt::format("is {} {} on rank {}, but {} {} on rank {}", first_.dtype, format_shape(first_.shape),
                           places_.front().file, entry.dtype, format_shape(entry.shape), place.file));
      }
      if (!start.empty() && start.size() != reached.size()) refuse("has a slice with another number of dimensions");
      for (std::size_t d = 0; d < reached.size(); ++d) {
        std::uint64_t end = 0;
        if (__builtin_add_overflow(start.empty() ? 0 : start[d], entry.shape[d], &end))
          refuse("has a slice that overflows");
        reached[d] = std::max(reached[d], end);
      }
      if (!start.empty() && whole.empty()) continue;
      const Shape& claim = start.empty() ? entry.shape : whole;
      if (stated && *stated != claim) {
        refuse(fmt::format("has the whole shape {} on rank {}, but {} on an earlier one; say which slice each rank has",
                           format_shape(claim), place.file, format_shape(*stated)));
      }
      stated = claim;
    }
    shape_ = stated.value_or(reached);
    if (!std::equal(reached.begin(), reached.end(), shape_.begin(), shape_.end(), std::less_equal())) {
      refuse(fmt::format("has the shape {}, but its slices reach {}", format_shape(shape_), format_shape(reached)));
    }
    const std::optional<std::uint64_t> size = size_of(shape_, bits_of(first_.dtype));
    if (!size) refuse("has a size that overflows or is not whole bytes");
    return {.name = first_.name, .dtype = first_.dtype, .shape = shape_, .size = *size};
  }

  /// After `info`.
  [[nodiscard]] std::vector<Shard> shards() const {
    std::vector<Box> shards = distinct_shards();
    check_no_overlap(shards);
    std::uint64_t covered = 0;
    for (const Box& shard : shards) covered += count_of(shard.shape);
    if (covered != count_of(shape_)) {
      refuse(fmt::format("has the shape {}, but the ranks' slices cover only {} of its {} elements",
                         format_shape(shape_), covered, count_of(shape_)));
    }
    std::vector<Shard> found;
    found.reserve(shards.size());
    for (Box& shard : shards) found.push_back({std::move(shard.places)});
    return found;
  }

 private:
  [[noreturn]] void refuse(std::string_view fault) const {
    fail(Errc::corrupt, "tensor {} of version {} {}", quote_briefly(first_.name), files_.front()->stamp.version, fault);
  }

  [[nodiscard]] std::vector<Box> distinct_shards() const {
    std::vector<Box> all;
    for (const Place place : places_) {
      const Shape& shape = entry_at(files_, place).shape;
      if (!has_no_elements(shape)) all.push_back({start_at(files_, place), shape, {place}});
    }
    if (all.size() < 2) return all;
    std::stable_sort(all.begin(), all.end(), [](const Box& a, const Box& b) {
      return std::tie(a.start, a.shape) < std::tie(b.start, b.shape);
    });
    std::vector<Box> distinct;
    for (Box& shard : all) {
      if (!distinct.empty() && distinct.back().start == shard.start && distinct.back().shape == shard.shape) {
        distinct.back().places.push_back(shard.places.front());
      } else {
        distinct.push_back(std::move(shard));
      }
    }
    return distinct;
  }

  /// Sweeps along the dimension that is cut most finely, so that each shard is compared with few others.
  void check_no_overlap(std::vector<Box>& shards) const {
    if (shards.size() < 2) return;
    std::vector<double> layers(shape_.size());
    for (const Box& shard : shards) {
      for (std::size_t d = 0; d < layers.size(); ++d) {
        layers[d] += static_cast<double>(shard.shape[d]) / static_cast<double>(shape_[d]);
      }
    }
    const std::size_t along = std::min_element(layers.begin(), layers.end()) - layers.begin();
    std::stable_sort(shards.begin(), shards.end(),
                     [&](const Box& a, const Box& b) { return a.start[along] < b.start[along]; });
    for (auto a = shards.begin(); a != shards.end(); ++a) {
      for (auto b = a + 1; b != shards.end() && b->start[along] < a->start[along] + a->shape[along]; ++b) {
        if (!overlap(*a, *b)) continue;
        refuse(
            fmt::format("has slices that overlap, on ranks {} and {}", a->places.front().file, b->places.front().file));
      }
    }
  }

  static bool overlap(const Box& a, const Box& b) {
    for (std::size_t d = 0; d < a.start.size(); ++d) {
      if (a.start[d] >= b.start[d] + b.shape[d] || b.start[d] >= a.start[d] + a.shape[d]) return false;
    }
    return true;
  }

  const Files& files_;
  std::span<const Place> places_;
  const Entry& first_;
  Shape shape_;
};

}  // namespace

TensorIndex TensorIndex::of_checkpoint(const Files& files, const std::map<std::string, std::string>& index) {
  TensorIndex catalog(files);
  for_each_name(files, [&](std::span<const Place> places) {
    const std::string& name = entry_at(files, places.front()).name;
    auto place = places.begin();
    if (const auto listed = index.find(name); listed != index.end()) {
      place =
          std::find_if(places.begin(), places.end(), [&](Place p) { return files[p.file]->name == listed->second; });
      if (place == places.end()) return;
    } else if (places.size() > 1) {
      fail(Errc::invalid_argument, "tensor {} is in both {} and {}; add the name of one file to the address",
           quote_briefly(name), quote(files[places[0].file]->name), quote(files[places[1].file]->name));
    }
    const Entry& entry = entry_at(files, *place);
    catalog.tensors_.push_back({name, entry.dtype, entry.shape, entry.end - entry.begin});
    std::vector<Shard>& shards = catalog.shards_.emplace_back();
    if (entry.end != entry.begin) shards.push_back({{*place}});
  });
  for (const auto& [name, file] : index) {
    if (catalog.find(name)) continue;
    fail(Errc::corrupt, "the index puts tensor {} in {}, which lacks it", quote_briefly(name), quote_briefly(file));
  }
  return catalog;
}

TensorIndex TensorIndex::of_ranks(const Files& files) {
  TensorIndex catalog(files);
  for_each_name(files, [&](std::span<const Place> places) {
    TensorAssembly assembly(files, places);
    catalog.tensors_.push_back(assembly.info());
    catalog.shards_.push_back(assembly.shards());
  });
  return catalog;
}

Shape TensorIndex::start_of(const Shard& shard) const { return start_at(files_, shard.places.front()); }

const Shape& TensorIndex::shape_of(const Shard& shard) const { return entry_at(files_, shard.places.front()).shape; }

std::optional<std::size_t> TensorIndex::find(std::string_view name) const {
  const auto found = std::partition_point(tensors_.begin(), tensors_.end(),
                                          [&](const TensorInfo& tensor) { return tensor.name < name; });
  if (found == tensors_.end() || found->name != name) return std::nullopt;
  return found - tensors_.begin();
}

std::size_t TensorIndex::at(std::string_view name) const {
  if (const auto found = find(name)) return *found;
  if (tensors_.empty())
    throw make_error(Errc::not_found, "there is no tensor {}, nor any other", quote_briefly(name))
        .with_origin(Origin::caller);
  // The usual cause is a prefix, such as "model.", on one side only.
  auto near = std::find_if(tensors_.begin(), tensors_.end(), [&](const TensorInfo& tensor) {
    return tensor.name.ends_with(name) || name.ends_with(tensor.name);
  });
  if (near == tensors_.end()) {
    near = std::partition_point(tensors_.begin(), tensors_.end() - 1, [&](const auto& t) { return t.name < name; });
  }
  throw make_error(Errc::not_found, "there is no tensor {}; the nearest of the {} names is {}", quote_briefly(name),
                   tensors_.size(), quote_briefly(near->name))
      .with_origin(Origin::caller);
}

bool same_layout(const Files& a, const Files& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](const auto& one, const auto& other) {
    return one->header.entries == other->header.entries && one->placements == other->placements;
  });
}

}  // namespace longarm::weights
