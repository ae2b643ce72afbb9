#pragma once

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <string>
#include <utility>
#include <vector>

#include "base/error.hpp"

namespace longarm::test {

/// Another program. It is killed when this is dropped, or when the thread that started it ends.
class Program {
 public:
  explicit Program(std::vector<std::string> words, const std::string& output = "/dev/null") {
    std::vector<char*> argv;
    argv.reserve(words.size() + 1);
    for (std::string& word : words) argv.push_back(word.data());
    argv.push_back(nullptr);
    pid_ = check(fork(), "fork");
    if (pid_ != 0) return;
    const int fd = ::open(output.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && dup2(fd, 1) == 1 && dup2(fd, 2) == 2) execvp(argv[0], argv.data());
    _exit(127);
  }
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program() { kill(); }

  [[nodiscard]] pid_t pid() const { return pid_; }

  /// Returns the status that waitpid gives.
  int wait() {
    int status = -1;
    if (pid_ != 0) waitpid(std::exchange(pid_, 0), &status, 0);
    return status;
  }
  void kill() {
    if (pid_ != 0) ::kill(pid_, SIGKILL);
    wait();
  }
  void terminate() {
    signal(SIGTERM);
    wait();
  }
  void freeze() const {
    signal(SIGSTOP);
    wait_until_frozen();
  }
  void thaw() const { signal(SIGCONT); }
  void wait_until_frozen() const {
    siginfo_t event{};
    check(waitid(P_PID, pid_, &event, WSTOPPED | WEXITED | WNOWAIT), "wait for a child");
    if (event.si_code != CLD_STOPPED) throw std::runtime_error("the child has ended");
  }

 private:
  void signal(int number) const {
    if (pid_ == 0) throw std::runtime_error("the child has ended");  // 0 would mean the whole process group.
    check(::kill(pid_, number), "signal a child");
  }

  pid_t pid_ = 0;
};

}  // namespace longarm::test
