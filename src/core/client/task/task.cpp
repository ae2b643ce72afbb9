#include "client/task/scheduler.hpp"

namespace longarm::detail {
namespace {

thread_local Duration most_grace = Duration::max();

}  // namespace

GraceLimit::GraceLimit(Duration most) : outer_(std::exchange(most_grace, std::min(most, most_grace))) {}

GraceLimit::~GraceLimit() { most_grace = outer_; }

void Task::give_up(const Error& why, Duration grace) {
  if (!ended()) stop(why, std::min(grace, most_grace));
}

void Task::fail(const Error& why) {
  error = why;
  end();
}

}  // namespace longarm::detail
