#include "client/transfer/local_copy.hpp"

namespace longarm::detail {

LocalCopy::LocalCopy(std::shared_ptr<OpenRegion> region, HelperStep::Work work)
    : Task(region->peer->scheduler()), region_(std::move(region)) {
  region_->check_mapping();
  step_.start(region_->peer->network().context().copiers(), scheduler().loop(), std::move(work),
              [this](std::optional<Error> failure) {
                error = std::move(failure);
                end();
              });
  region_->copies.push_back(*this);
}

bool LocalCopy::copy_in_slices(const OpenRegion& region, fabric::Opcode opcode, std::uint64_t offset, ConstBytes bytes,
                               const std::atomic<bool>& stopping) {
  for (std::uint64_t done = 0; done < bytes.size() && !stopping; done += slice) {
    const Bytes part(const_cast<std::byte*>(bytes.data()) + done, std::min(slice, bytes.size() - done));
    opcode == fabric::Opcode::read ? region.local->read(offset + done, part) : region.local->write(offset + done, part);
  }
  return !stopping;
}

void LocalCopy::stop(const Error& why, Duration /*grace*/) {
  error = step_.stop(why);
  end();
}

}  // namespace longarm::detail
