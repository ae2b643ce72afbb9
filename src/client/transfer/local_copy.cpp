#include "client/transfer/local_copy.hpp"

namespace longarm::detail {

LocalCopy::LocalCopy(std::shared_ptr<OpenRegion> region, fabric::Opcode opcode,
                     std::function<void(const Visitor&)> walk)
    : Task(region->peer->scheduler()), region_(std::move(region)) {
  region_->check_mapping();
  job_->region = region_.get();
  job_->opcode = opcode;
  job_->walk = std::move(walk);
  job_->task = this;
  region_->peer->network().context().copiers().run([job = job_, mailbox = scheduler().loop().mailbox()] {
    job->run();
    mailbox->post([job] {
      if (job->task == nullptr) return;
      job->task->error = job->error;
      job->task->end();
    });
  });
  region_->copies.push_back(*this);
}

void LocalCopy::hold(ConstBytes bytes) {
  if (bytes.empty() || (!leases_.empty() && leases_.back()->covers(bytes))) return;
  if (Lease* const lease = region_->peer->memory().pins.hold(bytes)) leases_.push_back(lease);
}

void LocalCopy::Job::run() {
  std::unique_lock lock(mutex);
  if (state != State::queued) return;
  state = State::running;
  lock.unlock();

  std::optional<Error> failure;
  try {
    walk([&](const Extent& extent) {
      for (std::uint64_t done = 0; done < extent.bytes.size() && !stopping; done += slice) {
        const Bytes part = extent.bytes.subspan(done, std::min(slice, extent.bytes.size() - done));
        opcode == fabric::Opcode::read ? region->local->read(extent.offset + done, part)
                                       : region->local->write(extent.offset + done, part);
      }
      return !stopping;
    });
    region->check_mapping();
  } catch (const Error& why) {
    failure = why;
  }

  lock.lock();
  error = failure;
  state = State::over;
  changed.notify_all();
}

void LocalCopy::stop(const Error& why, Duration /*grace*/) {
  std::unique_lock lock(job_->mutex);
  const bool finished = job_->state == Job::State::over;
  job_->stopping = true;
  job_->changed.wait(lock, [&] { return job_->state != Job::State::running; });
  job_->state = Job::State::over;
  error = finished ? job_->error : why;
  lock.unlock();
  end();
}

void LocalCopy::on_end() {
  job_->task = nullptr;
  for (Lease* lease : leases_) lease->release();
}

}  // namespace longarm::detail
