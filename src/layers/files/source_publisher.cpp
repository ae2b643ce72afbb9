#include "files/source_publisher.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"

namespace longarm::files {
namespace {

bool is_same_memory(const Region& one, const Region& other) { return one.bytes().data() == other.bytes().data(); }

std::vector<SavedRegions::Wanted> to_be_saved(const LoadedSources& sources) {
  std::vector<SavedRegions::Wanted> wanted;
  for (const RegionSource& source : sources.config().sources) {
    if (!source.save_every) continue;
    const LoadedSources::Loaded& loaded = sources.of(source.name).at(source.name);
    wanted.push_back({source.name, loaded.file, *source.save_every, loaded.region, loaded.claim});
  }
  return wanted;
}

}  // namespace

std::size_t SourcePublisher::move_to(LoadedSources next) {
  std::map<std::string, std::size_t> differences;
  for (const LoadedSources* either : {&sources_, &next}) {
    for (const auto& [source, regions] : either->all())
      differences[source] = count_differences(sources_.of(source), next.of(source));
  }
  std::erase_if(differences, [](const auto& source) { return source.second == 0; });
  std::size_t changed = 0;
  for (auto source = differences.begin(); source != differences.end(); changed += source++->second) {
    try {
      next.config().blame("regions." + source->first,
                          [&] { move_names(source->first, sources_.of(source->first), next); });
    } catch (const std::exception&) {
      for (auto moved = differences.begin(); moved != std::next(source); ++moved)
        move_names(moved->first, next.of(moved->first), sources_);
      throw;
    }
  }
  const LoadedSources before = std::exchange(sources_, std::move(next));
  if (changed > 0) digests_.reset();
  for (const auto& [source, regions] : before.all()) cut_off_from(source, regions);
  saved_.keep(to_be_saved(sources_));
  return changed;
}

std::size_t SourcePublisher::refresh(const std::string& source) {
  LoadedSources::Regions regions = sources_.load_changes(source, server_.id());
  const std::size_t changed = count_differences(sources_.of(source), regions);
  if (changed == 0) return 0;
  LoadedSources::Regions before = sources_.replace(source, std::move(regions));
  try {
    sources_.config().blame("regions." + source, [&] { move_names(source, before, sources_); });
  } catch (const std::exception&) {
    move_names(source, sources_.replace(source, std::move(before)), sources_);
    throw;
  }
  digests_.reset();
  cut_off_from(source, before);
  return changed;
}

void SourcePublisher::move_names(const std::string& source, const LoadedSources::Regions& before,
                                 const LoadedSources& now) {
  const auto is_folder = [&](const LoadedSources::Regions& regions) {
    return !regions.empty() && !regions.contains(source);
  };
  if (now.of(source).contains(source)) server_.publish(source, now.of(source).at(source).region);
  if (is_folder(now.of(source)) || is_folder(before)) publish_all_under(source, now);
  if (!before.contains(source) || now.find(source) != nullptr) return;
  try {
    server_.unpublish(source);
  } catch (const Error& error) {
    if (error.errc() != Errc::not_found) throw;  // A folder around it has been published without it.
  }
}

// Publishing a folder replaces all that is under it, and other sources may have names there too.
void SourcePublisher::publish_all_under(const std::string& folder, const LoadedSources& now) {
  const std::string prefix = folder + "/";
  std::map<std::string, Region> members;
  const auto add = [&](const LoadedSources::Regions& regions) {
    for (auto next = regions.lower_bound(prefix); next != regions.end() && next->first.starts_with(prefix); ++next) {
      members.emplace(next->first.substr(prefix.size()), next->second.region);
    }
  };
  for (std::size_t slash = prefix.find('/'); slash != std::string::npos; slash = prefix.find('/', slash + 1))
    add(now.of(prefix.substr(0, slash)));
  for (auto inner = now.all().lower_bound(prefix); inner != now.all().end() && inner->first.starts_with(prefix);
       ++inner)
    add(inner->second);
  server_.publish_folder(folder, members);
}

void SourcePublisher::cut_off_from(const std::string& source, const LoadedSources::Regions& before) {
  for (const auto& [name, old] : before) {
    const LoadedSources::Loaded* successor = sources_.find(name);
    if (successor && successor->version == old.version) continue;
    if (!successor && sources_.of(source).empty()) {
      server_.revoke(name);  // Its older versions too.
    } else if (old.saved || (old.writable && successor && !successor->writable)) {
      server_.revoke(old.region);
    }
    // One that was renamed has now lost both names, and with them the rights of the old one.
    const std::string* const saver = old.saved ? sources_.saver_of(old.file) : nullptr;
    if (saver != nullptr && is_same_memory(sources_.find(*saver)->region, old.region))
      server_.publish(*saver, old.region);
  }
}

bool SourcePublisher::work_on_digests() {
  if (!digests_) digests_.emplace(sources_);
  if (digests_->done()) return false;
  if (const std::optional<std::string> source = digests_->advance()) {
    try {
      move_names(*source, sources_.of(*source), sources_);
    } catch (const Error& error) {
      log(LogLevel::warning, "{} is served without digests: {}", quote(*source), error.what());
    }
  }
  return true;
}

}  // namespace longarm::files
