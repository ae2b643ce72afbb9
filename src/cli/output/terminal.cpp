#include "cli/output/terminal.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>
#include <utility>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace longarm::cli {
namespace {

std::size_t count_characters(std::string_view text) {
  return std::count_if(text.begin(), text.end(), [](char byte) { return (byte & 0xc0) != 0x80; });
}

std::size_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

// If standard error is broken, there is nowhere left to say so.
void write_message(const std::string& text) { std::fputs(text.c_str(), stderr); }

}  // namespace

void print(std::string_view text) { write_all(STDOUT_FILENO, text, "standard output"); }

void show_screen(std::string_view text) {
  winsize size{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0) return print(std::string(text) + "\n");
  std::string screen = "\x1b[H\x1b[?7l";  // From the top, and with long lines cut off.
  for (unsigned row = 1; !text.empty() && (size.ws_row == 0 || row < size.ws_row); ++row) {
    const std::string_view line = text.substr(0, text.find('\n'));
    screen.append(line).append("\x1b[K\n");
    text.remove_prefix(std::min(line.size() + 1, text.size()));
  }
  print(screen + "\x1b[?7h\x1b[J");
}

void say(std::string_view message) {
  flush_log();  // So that an error comes after the warnings that led to it.
  write_message("longarm: " + printable(message) + "\n");
}

std::string format_table(const Table& rows) {
  std::vector<std::size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], count_characters(printable(row[column])));
    }
  }
  std::string text;
  for (const auto& row : rows) {
    std::size_t padding = 0;
    for (std::size_t column = 0; column < row.size(); ++column) {
      const std::string cell = printable(row[column]);
      if (!cell.empty()) text.append(std::exchange(padding, 0), ' ').append(cell);
      padding += widths[column] - count_characters(cell) + 2;
    }
    text += '\n';
  }
  return text;
}

std::string format_rate(std::uint64_t bytes, std::chrono::nanoseconds elapsed) {
  const double seconds = std::chrono::duration<double>(std::max(elapsed, 1ns)).count();
  return format_size(static_cast<std::uint64_t>(static_cast<double>(bytes) / seconds)) + "/s";
}

std::string format_transport(Transport transport, std::string_view fallback_reason) {
  if (fallback_reason.empty()) return std::string(to_string(transport));
  return fmt::format("{} ({})", to_string(transport), printable(fallback_reason));
}

Progress::Progress(std::optional<std::uint64_t> total, bool shown)
    : total_(total), shown_(shown && isatty(STDERR_FILENO) == 1) {}

void Progress::add(std::uint64_t bytes) {
  done_ += bytes;
  if (!shown_ || Clock::now() < next_drawing_ || (bytes == 0 && !drawn_)) return;
  next_drawing_ = Clock::now() + 100ms;

  std::string line = fmt::format("{}  {}", format_size(done_), format_rate(done_, elapsed()));
  if (total_.value_or(0) > 0) {
    constexpr std::size_t width = 24;
    const double part = std::min(1.0, static_cast<double>(done_) / static_cast<double>(*total_));
    line = fmt::format("[{:<{}}] {:3.0f}% of {}  {}", std::string(static_cast<std::size_t>(part * width), '#'), width,
                       part * 100, format_size(*total_), format_rate(done_, elapsed()));
  }
  write_message("\r" + line.substr(0, terminal_columns() - 1) + "\x1b[K");
  drawn_ = true;
}

void Progress::finish(std::string_view verb, std::string_view route) {
  erase();
  if (!shown_) return;
  say(fmt::format("{} {} in {} ({}) by {}", verb, format_size(done_), format_duration(elapsed()),
                  format_rate(done_, elapsed()), route));
}

void Progress::erase() {
  if (std::exchange(drawn_, false)) write_message("\r\x1b[K");
}

}  // namespace longarm::cli
