// Linked into every test program: one that dies of a signal first says which, in which test, and where.

#include <execinfo.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>

namespace {

void say(const char* text) { std::ignore = write(STDERR_FILENO, text, std::strlen(text)); }

void report_and_die(int signal) {
  say("\n*** died of SIG");
  say(sigabbrev_np(signal));
  if (const testing::TestInfo* test = testing::UnitTest::GetInstance()->current_test_info()) {
    for (const char* text : {" in ", test->test_suite_name(), ".", test->name()}) say(text);
  }
  say("; `addr2line -Cfe PROGRAM OFFSET` names these:\n");
  std::array<void*, 64> frames{};
  backtrace_symbols_fd(frames.data(), backtrace(frames.data(), frames.size()), STDERR_FILENO);
  std::ignore = raise(signal);
}

const bool installed = [] {
  void* first_frame = nullptr;
  backtrace(&first_frame, 1);  // The first call loads a library, which a handler must not.
  for (const int signal : {SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGFPE, SIGPIPE}) {
    struct sigaction action {};
    // A sanitizer's own handler says more.
    if (sigaction(signal, nullptr, &action) < 0 || action.sa_handler != SIG_DFL) continue;
    action.sa_handler = report_and_die;
    action.sa_flags = SA_RESETHAND | SA_NODEFER;
    sigaction(signal, &action, nullptr);
  }
  return true;
}();

}  // namespace
