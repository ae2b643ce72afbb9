#include "replica/source.hpp"

#include "base/error.hpp"
#include "base/text.hpp"

namespace longarm::detail {
namespace {

bool same_contents(const RegionInfo& found, const RegionInfo& wanted) {
  if (found.size != wanted.size) return false;
  return wanted.digest.empty() ? found.id == wanted.id : found.digest == wanted.digest;
}

}  // namespace

bool Source::connected() {
  if (connecting_ && connecting_->done()) connection_ = std::exchange(connecting_, std::nullopt)->wait();
  return connection_.has_value();
}

const RemoteRegion* Source::region(const RegionInfo& wanted, Duration timeout) {
  if (!connected()) return nullptr;
  while (!region_ || region_name_ != wanted.name) {
    if (!opening_) {
      region_.reset();
      region_name_ = wanted.name;
      opening_ = connection_->async_open(wanted.name, {.timeout = timeout});
    }
    if (!opening_->done()) return nullptr;
    Result<RemoteRegion> opened = std::exchange(opening_, std::nullopt)->result();
    if (region_name_ == wanted.name) region_ = opened.value();
  }
  if (same_contents(region_->info(), wanted)) return &*region_;
  region_.reset();
  fail(Errc::stale, "region {} on {} has other contents than those being read; start again to read the new ones",
       quote(wanted.name), connection_->info().peer);
}

}  // namespace longarm::detail
