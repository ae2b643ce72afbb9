// From a publisher's tensors to a reader's, with no network, against a model that moves one element at a time.

#include "weights/plan.hpp"
#include "weights/read_batcher.hpp"
#include "weights/samples.hpp"
#include "weights/snapshot.hpp"

namespace longarm::weights {
namespace {

void for_each_index(const Shape& shape, const std::function<void(const Shape&)>& visit) {
  if (has_no_elements(shape)) return;
  for (Shape index(shape.size());;) {
    visit(index);
    std::size_t d = shape.size();
    for (; d > 0 && ++index[d - 1] == shape[d - 1]; --d) index[d - 1] = 0;
    if (d == 0) return;
  }
}

/// A slice of a sample, in memory whose dimensions may be in any order and have gaps.
struct LaidOut {
  LaidOut(const Sample& sample, Shape its_start, Shape its_shape, Shape its_step, Dice& dice)
      : start(std::move(its_start)), shape(std::move(its_shape)), step(std::move(its_step)), strides(shape.size()) {
    const std::uint64_t element = bits_of(sample.dtype) / 8;
    packed = dice.one_in(2);
    std::vector<std::size_t> order(shape.size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (!packed && order.size() > 1) std::swap(order[dice.below(order.size())], order[dice.below(order.size())]);
    std::uint64_t size = element;
    for (const std::size_t d : order) {
      strides[d] = size;
      size *= shape[d] + (!packed && dice.one_in(3) ? 1 : 0);
    }
    bytes.assign(size, '\0');
    const Shape whole_strides = packed_strides(sample.shape, element);
    for_each_index(shape, [&](const Shape& index) {
      std::uint64_t from = 0;
      std::uint64_t to = 0;
      for (std::size_t d = 0; d < index.size(); ++d) {
        from += (start[d] + index[d] * step[d]) * whole_strides[d];
        to += index[d] * strides[d];
      }
      std::memcpy(&bytes[to], &sample.bytes[from], element);
    });
  }

  template <class AnyTensor>
  AnyTensor as(const Sample& sample, Bytes memory) const {
    return {sample.name, sample.dtype, shape, memory, packed ? Shape() : strides, start, step};
  }

  Shape start;
  Shape shape;
  Shape step;
  Shape strides;
  bool packed = false;
  std::string bytes;
};

class Ranks {
 public:
  void add(const ConstTensor& tensor) {
    Snapshot snapshot({&tensor, 1}, {}, {.index = 0, .world_size = 2});
    snapshot.set_stamp({.run = "r", .version = 1}, {});
    const Region file = memory_.emplace_back(snapshot.allocate()).file;
    snapshot.write(memory_.back());
    EXPECT_EQ(file.digest(), digest_of(file.bytes()));
    files_.push_back(std::make_shared<FileLayout>(parse_rank_file("f", parse_header(file.bytes(), file.size(), "f"))));
  }

  [[nodiscard]] TensorIndex catalog() const { return TensorIndex::of_ranks(files_); }

  void load(const Tensor& target, Transport transport = Transport::tcp) {
    const TensorIndex known = catalog();
    const LoadPlan plan(known, {&target, 1});
    ReadBatcher transfer(transport);
    for (const ShardCopy& piece : plan.pieces()) {
      const std::size_t file = known.shards(piece.tensor)[piece.shard].places.back().file;
      Block block = piece.block;
      block.from += files_[file]->header.data_start;
      transfer.add(file, block, target.bytes.data());
    }
    for (; !transfer.empty(); transfer.finish_batch()) {
      for (const ReplicaExtent& extent : transfer.next_batch()) read(extent);
    }
  }

  std::uint64_t runs_read = 0;
  std::uint64_t bytes_read = 0;

 private:
  void read(const ReplicaExtent& extent) {
    Shape counts;
    for (const Stride& dimension : extent.dimensions) counts.push_back(dimension.count);
    const std::uint64_t run = extent.bytes.size() / size_of(counts, 8).value();
    const Bytes file = memory_[extent.region].file.bytes();
    std::byte* to = extent.bytes.data();
    for_each_index(counts, [&](const Shape& index) {
      std::uint64_t from = extent.offset;
      for (std::size_t d = 0; d < index.size(); ++d) from += index[d] * extent.dimensions[d].stride;
      ASSERT_LE(from + run, file.size());
      std::memcpy(std::exchange(to, to + run), file.data() + from, run);
      ++runs_read;
    });
    bytes_read += extent.bytes.size();
  }

  std::vector<SnapshotMemory> memory_;
  Files files_;
};

/// Cuts a box anywhere, again and again. Some parts are empty, and some go to two ranks.
void scatter(const Sample& sample, Shape start, Shape shape, unsigned cuts, Dice& dice, Ranks& ranks) {
  if (cuts > 0 && !shape.empty() && !dice.one_in(5)) {
    const std::size_t d = dice.below(shape.size());
    Shape first = shape;
    first[d] = dice.below(shape[d] + 1);
    scatter(sample, start, first, cuts - 1, dice, ranks);
    start[d] += first[d];
    shape[d] -= first[d];
    return scatter(sample, start, shape, cuts - 1, dice, ranks);
  }
  do {
    LaidOut shard(sample, start, shape, Shape(shape.size(), 1), dice);
    auto tensor = shard.as<ConstTensor>(sample, shard.bytes);
    if (dice.one_in(2)) tensor.whole = sample.shape;
    ranks.add(tensor);
  } while (dice.one_in(6));
}

void check_random_slices(const Sample& sample, Dice& dice, unsigned count) {
  Ranks ranks;
  scatter(sample, Shape(sample.shape.size()), sample.shape, 3, dice, ranks);
  ASSERT_EQ(ranks.catalog().tensors().at(0).shape, sample.shape);
  for (; count > 0; --count) {
    Shape start;
    Shape shape;
    Shape step;
    for (const std::uint64_t length : sample.shape) {
      const bool all = dice.one_in(2);
      start.push_back(all ? 0 : dice.below(length + 1));
      step.push_back(all || dice.one_in(2) ? 1 : 1 + dice.below(4));
      shape.push_back(all ? length : dice.below((length - start.back() + step.back() - 1) / step.back() + 1));
    }
    const LaidOut expected(sample, start, shape, step, dice);
    std::string loaded(expected.bytes.size(), '\0');
    ranks.load(expected.as<Tensor>(sample, loaded), dice.one_in(2) ? Transport::local : Transport::tcp);
    ASSERT_TRUE(loaded == expected.bytes) << format_shape(shape) << " from " << format_shape(start);
  }
}

TEST(Resharding, AnySliceOfAnySplitInAnyLayoutIsRight) {
  for (std::uint64_t seed = 0; seed < 400; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    Shape shape(dice.below(5));
    for (std::uint64_t& length : shape) length = dice.one_in(20) ? 0 : 1 + dice.below(6);
    // Rows on both sides of each length at which the way of reading changes.
    if (shape.size() == 2 || (shape.size() == 3 && dice.one_in(4))) shape.back() *= dice.pick(Shape{1, 20, 150, 700});
    const char* const dtypes[] = {"U8", "BF16", "F32", "I64"};
    ASSERT_NO_FATAL_FAILURE(check_random_slices(Sample::random("t", dice.pick(dtypes), shape, seed), dice, 4));
  }
}

TEST(Resharding, ShortRunsAreReadTogetherAndLongOnesAlone) {
  const Sample sample = Sample::random("t", "U8", {3000, 4096}, 1);  // More than the scratch buffer holds.
  Ranks narrow;
  for (std::uint64_t first = 0; first < 4096; first += 1024) narrow.add(sample.columns(first, 1024).source());
  Sample loaded = sample.zeroed();
  narrow.load(loaded.target());
  EXPECT_TRUE(loaded.bytes == sample.bytes);
  EXPECT_LT(narrow.runs_read, 50U);

  Ranks whole;
  whole.add(sample.source());
  loaded = sample.columns(1024, 1024).zeroed();
  whole.load(loaded.target());
  EXPECT_TRUE(loaded.bytes == sample.columns(1024, 1024).bytes);
  EXPECT_EQ(whole.bytes_read, loaded.bytes.size());

  whole.runs_read = 0;
  std::string sparse(3000 * 16, '\0');
  whole.load({.name = "t", .dtype = "U8", .shape = {3000, 16}, .bytes = sparse, .start = {0, 5}, .step = {1, 256}});
  for (std::size_t i = 0; i < sparse.size(); ++i) ASSERT_EQ(sparse[i], sample.bytes[i * 256 + 5]) << i;
  EXPECT_LT(whole.runs_read, 50U);
}

TEST(Resharding, ALargeTransposedTensorIsPublishedInOrder) {
  const Sample stored = Sample::random("t", "U8", {700, 900}, 1);
  Ranks ranks;
  ranks.add({.name = "t", .dtype = "U8", .shape = {900, 700}, .bytes = stored.bytes, .strides = {1, 900}});
  Sample loaded = Sample::random("t", "U8", {900, 700}, 2);
  ranks.load(loaded.target());
  for (std::size_t i = 0; i < loaded.bytes.size(); i += 7)
    ASSERT_EQ(loaded.bytes[i], stored.bytes[i % 700 * 900 + i / 700]);
}

TEST(Resharding, TypesSmallerThanAByteAreCutOnWholeBytes) {
  for (const char* dtype : {"F4", "F6_E2M3"}) {
    const Sample sample = Sample::random("t", dtype, {5, 24}, 1);
    Ranks ranks;
    ranks.add(sample.columns(0, 8).source());
    ranks.add(sample.columns(8, 16).source());
    Sample loaded = sample.columns(4, 12).zeroed();
    ranks.load(loaded.target());
    EXPECT_EQ(loaded.bytes, sample.columns(4, 12).bytes);
    loaded.start = {0, 3};
    EXPECT_TRUE(fails(Errc::invalid_argument, [&] { ranks.load(loaded.target()); }, {"'t'", "whole bytes"}));
  }
}

TEST(Resharding, RanksThatDontTileATensorAreRefused) {
  const Sample sample = Sample::random("t", "U8", {4, 8}, 1);
  const auto refused = [](const Sample& a, const Sample& b, std::string_view why) {
    Ranks ranks;
    ranks.add(a.source());
    ranks.add(b.source());
    return fails(Errc::corrupt, [&] { (void)ranks.catalog(); }, {"'t'", why});
  };
  EXPECT_TRUE(refused(sample.columns(0, 4), sample.columns(5, 3), "cover only 28"));
  EXPECT_TRUE(refused(sample.columns(0, 4), sample.columns(3, 4), "overlap"));
  EXPECT_TRUE(refused(sample, Sample::random("t", "I8", {4, 8}, 1), "I8"));
  EXPECT_TRUE(refused(sample, Sample::random("t", "U8", {4, 7}, 1), "say which slice"));
}

}  // namespace
}  // namespace longarm::weights
