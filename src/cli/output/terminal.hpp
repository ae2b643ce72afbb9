#pragma once
// Text for people. Whatever came from a user or a peer is made printable here.

#include <longarm/bytes.hpp>
#include <longarm/options.hpp>
#include <string>
#include <vector>

#include "base/clock.hpp"
#include "base/units.hpp"

namespace longarm::cli {

/// To standard output, as it is.
void print(std::string_view text);

/// On a terminal, as much as fits, in place of what was there. Elsewhere all of it, and then a blank line.
void show_screen(std::string_view text);

/// One line to standard error, after "longarm: ".
void say(std::string_view message);

/// Rows in aligned columns.
using Table = std::vector<std::vector<std::string>>;
std::string format_table(const Table& rows);

/// Such as "2.5 GiB/s".
std::string format_rate(std::uint64_t bytes, std::chrono::nanoseconds elapsed);

/// Such as "tcp (this host has no RDMA device)".
std::string format_transport(Transport transport, std::string_view fallback_reason);

/// Counts a transfer's bytes, and shows a bar and the rate if standard error is a terminal.
class Progress {
 public:
  /// `total` may be unknown.
  explicit Progress(std::optional<std::uint64_t> total, bool shown = true);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { erase(); }

  void add(std::uint64_t bytes);
  /// Replaces the bar with a summary, such as "read 4 GiB in 1.2 s (3.33 GiB/s) by local".
  void finish(std::string_view verb, std::string_view route);

  [[nodiscard]] std::uint64_t bytes() const { return done_; }
  [[nodiscard]] std::chrono::nanoseconds elapsed() const { return Clock::now() - start_; }

 private:
  void erase();

  std::optional<std::uint64_t> total_;
  bool shown_;
  bool drawn_ = false;
  std::uint64_t done_ = 0;
  TimePoint start_ = Clock::now();
  TimePoint next_drawing_ = start_;
};

/// For a callback that is given the bytes so far, and their total. `bar` is made once there is a total.
inline void show_progress(std::optional<Progress>& bar, std::uint64_t done, std::uint64_t total) {
  if (!bar && total > 0) bar.emplace(total);
  if (bar) bar->add(done - std::min(done, bar->bytes()));
}

}  // namespace longarm::cli
