#pragma once
// The commands. Each returns if it succeeded, and otherwise throws one line for the user.

#include "cli/arguments.hpp"

namespace longarm::cli {

void run_serve(const Arguments& arguments);
void run_ls(const Arguments& arguments);
void run_read(const Arguments& arguments);
void run_tensors(const Arguments& arguments);
void run_write(const Arguments& arguments);
void run_call(const Arguments& arguments);
void run_put(const Arguments& arguments);
void run_get(const Arguments& arguments);
void run_bench_get(const Arguments& arguments);
void run_bench_put(const Arguments& arguments);
void run_bench_read(const Arguments& arguments);
void run_bench_write(const Arguments& arguments);
void run_bench_atomic(const Arguments& arguments);
void run_bench_call(const Arguments& arguments);
void run_status(const Arguments& arguments);
void run_services(const Arguments& arguments);
void run_doctor(const Arguments& arguments);
void run_token(const Arguments& arguments);

struct Invocation {
  void (*run)(const Arguments&) = nullptr;  ///< Null if help or the version was asked for, and has been printed.
  Arguments arguments;
  std::vector<std::string> warnings;  ///< About the command line, to be logged.
};

/// Throws `invalid_argument` for wrong usage.
Invocation parse_command_line(int count, char** words);

}  // namespace longarm::cli
