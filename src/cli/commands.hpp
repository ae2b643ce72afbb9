#pragma once
// The commands. Each returns if it succeeded, and otherwise throws one line for the user.

#include <longarm/error.hpp>

#include <longarm/client.hpp>
#include "cli/options/arguments.hpp"

namespace longarm::cli {

void run_serve(const Arguments& arguments);
void run_ls(const Arguments& arguments);
void run_read(const Arguments& arguments);
void run_sync(const Arguments& arguments);
void run_push(const Arguments& arguments);
void run_rm(const Arguments& arguments);
void run_erase(const Arguments& arguments);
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

/// As `Client::connect`, but it says so when a service has other servers too.
Connection connect_to_one(const Client& client, const std::string& address);

/// A failure that the command's report has told of already.
struct Reported : Error {
  using Error::Error;
};

struct Invocation {
  void (*run)(const Arguments&) = nullptr;  ///< Null if help or the version was asked for, and has been printed.
  Arguments arguments;
};

/// `words` are those after the program's name. Throws `invalid_argument` for wrong usage.
Invocation parse_command_line(const std::vector<std::string>& words);

}  // namespace longarm::cli
