#pragma once
// Small checks that many tests need.

#include <gtest/gtest.h>

#include <filesystem>
#include <functional>
#include <longarm/longarm.hpp>

namespace longarm::test {

// These work on GPU memory too.

/// Fills `bytes` with the part of an endless pattern that starts at `position`. No byte of it is zero.
void fill_pattern(Bytes bytes, std::uint64_t position = 0);
std::vector<std::byte> pattern(std::size_t size, std::uint64_t position = 0);
testing::AssertionResult has_pattern(ConstBytes bytes, std::uint64_t position = 0);
testing::AssertionResult is_zero(ConstBytes bytes);
void clear(Bytes bytes);
/// A copy.
std::vector<std::byte> on_host(ConstBytes bytes);

/// The error that `action` throws, if any.
std::optional<Error> error_of(const std::function<void()>& action);
/// Whether `action` throws one of `codes`, with a one-line message that has each of `words`.
testing::AssertionResult fails(std::initializer_list<Errc> codes, const std::function<void()>& action,
                               std::initializer_list<std::string_view> words = {});
testing::AssertionResult fails(Errc code, const std::function<void()>& action,
                               std::initializer_list<std::string_view> words = {});

/// Whether `condition` comes true in time.
bool eventually(const std::function<bool()>& condition, Duration limit = 15s);
/// The same, running `client` meanwhile.
bool eventually(const Client& client, const std::function<bool()>& condition, Duration limit = 15s);
void run_for(const Client& client, Duration time);

/// A loopback address that no other process uses, so a port that is free there stays free.
std::string own_loopback();

/// One resource, summed over devices.
std::uint64_t used(const std::vector<DeviceStatus>& devices, ResourceUse DeviceStatus::*resource);
std::uint64_t total(const std::vector<DeviceStatus>& devices, std::uint64_t DeviceStatus::*count);

/// An empty directory that is removed with its owner.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  [[nodiscard]] std::filesystem::path operator/(std::string_view name) const {
    return std::filesystem::path(path_) / name;
  }

 private:
  std::string path_ = std::filesystem::temp_directory_path() / "longarm-test-XXXXXX";
};

/// A file that is removed with its owner.
class ScratchFile {
 public:
  explicit ScratchFile(ConstBytes contents);
  ScratchFile(const ScratchFile&) = delete;
  ScratchFile& operator=(const ScratchFile&) = delete;
  ~ScratchFile();

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::string contents() const;

 private:
  std::string path_;
};

}  // namespace longarm::test
