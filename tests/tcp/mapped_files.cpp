// READs of a mapped file that is cut short or changed.

#include <sys/mman.h>
#include <unistd.h>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "tcp/rig.hpp"

namespace longarm::fabric::tcp::test {
namespace {

/// A file that counts as changed once it is cut, or once its first byte differs.
class ChangingFile final : public MappedFile {
 public:
  explicit ChangingFile(std::size_t size) : contents(pattern(size)) {
    write_all(file_.get(), contents, "a file");
    start_ = static_cast<std::byte*>(mmap(nullptr, size, PROT_READ, MAP_SHARED, file_.get(), 0));
  }
  ChangingFile(const ChangingFile&) = delete;
  ChangingFile& operator=(const ChangingFile&) = delete;
  ~ChangingFile() { munmap(start_, contents.size()); }

  [[nodiscard]] bool copy(ConstBytes part, std::byte* into) const noexcept override {
    return pread(file_.get(), into, part.size(), part.data() - start_) == std::ssize(part);
  }
  [[nodiscard]] bool unchanged() const noexcept override {
    std::byte first{};
    const bool same = lseek(file_.get(), 0, SEEK_END) == std::ssize(contents) && copy({start_, 1}, &first) &&
                      first == contents.front();
    if (changes_after_a_check) change();
    return same;
  }

  void cut_to(std::size_t size) const { EXPECT_EQ(ftruncate(file_.get(), static_cast<off_t>(size)), 0); }
  void change() const {
    const Memory other(contents.size(), ~contents.front());
    EXPECT_EQ(pwrite(file_.get(), other.data(), other.size(), 0), std::ssize(other));
  }
  [[nodiscard]] ConstBytes mapping() const { return {start_, contents.size()}; }

  const Memory contents;
  bool changes_after_a_check = false;

 private:
  Descriptor file_{check(memfd_create("mapped", MFD_CLOEXEC), "create a file")};
  std::byte* start_ = nullptr;
};

class MappedFiles : public Rig {
 protected:
  static constexpr std::array<std::size_t, 7> sizes{1, 2047, 5000, 64'704, 64'705, 200'000, 9'000'001};

  /// Reads all of `file` on a new connection, and runs `meanwhile` after `steps` rounds. Null if the READ failed.
  std::optional<Memory> read(
      const ChangingFile& file, int steps = 0, const std::function<void()>& meanwhile = [] {}) {
    const auto registration = device->register_memory(file.mapping(), {.remote_read = true, .file = &file});
    End& client = connect().first;
    Memory sink(file.contents.size());
    client.post(transfer(Opcode::read, sink, registration->remote_key(),
                         reinterpret_cast<std::uintptr_t>(file.mapping().data())));
    for (int done = 0; done < steps; ++done) step();
    meanwhile();
    run_until([&] { return client.batches == 1 || client.closed; });
    return client.batches == 1 ? std::optional(sink) : std::nullopt;
  }
};

TEST_F(MappedFiles, AreReadWhole) {
  for (const std::size_t size : sizes) {
    const ChangingFile file(size);
    EXPECT_TRUE(read(file) == file.contents) << size;
  }
}

TEST_F(MappedFiles, ThatWereCutShortOrChangedFailTheRead) {
  for (const std::size_t size : sizes) {
    for (const std::size_t left : {std::size_t{0}, size / 2, size - 1, size}) {
      const ChangingFile file(size);
      left == size ? file.change() : file.cut_to(left);
      EXPECT_FALSE(read(file)) << left << " of " << size;
    }
  }
}

TEST_F(MappedFiles, ThatAreCutShortDuringTheReadFailIt) {
  for (int steps = 1; steps < 6; ++steps) {
    const ChangingFile file(16_MiB);
    EXPECT_FALSE(read(file, steps, [&] { file.cut_to(3'000'000); })) << steps;
  }
}

TEST_F(MappedFiles, AreCheckedOnlyAfterTheLastByteIsTaken) {
  for (const std::size_t size : sizes) {
    ChangingFile file(size);
    file.changes_after_a_check = true;
    const std::optional<Memory> got = read(file);
    EXPECT_TRUE(!got || got == file.contents) << size;
  }
}

}  // namespace
}  // namespace longarm::fabric::tcp::test
