#include "files/loaded_sources.hpp"

#include <algorithm>
#include <set>
#include <thread>

#include "base/error.hpp"
#include "base/host.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "files/saved_regions.hpp"

namespace longarm::files {
namespace {

std::filesystem::path resolved(const std::string& path) {
  std::error_code as_it_is;
  return std::filesystem::weakly_canonical(std::filesystem::absolute(path), as_it_is);
}

using Surveyed = std::map<std::string, Entries>;

void blame_source(const SourcesConfig& config, const std::string& source, const std::function<void()>& step) {
  config.blame("regions." + source, step);
}

[[noreturn]] void refuse_clash(const std::string& name, const std::string& one, const std::string& other) {
  fail(Errc::invalid_argument, "region {} comes from both {} and {}; rename one of them", quote(name), quote(one),
       quote(other));
}

void check_distinct(const SourcesConfig& config) {
  std::set<std::string> names;
  std::map<std::filesystem::path, std::string> savers;
  for (const RegionSource& source : config.sources) {
    blame_source(config, source.name, [&] {
      if (!names.insert(source.name).second) {
        fail(Errc::invalid_argument, "region {} is given twice; give each source a name of its own",
             quote(source.name));
      }
      const auto covers = [&](const std::string& name) { return is_within(source.name, name); };
      if (source.kind == RegionSource::Kind::copy && std::ranges::any_of(config.writable, covers)) {
        fail(Errc::invalid_argument, "--writable: {} is a copy, and a copy is read-only", quote(source.name));
      }
      if (!source.save_every) return;
      const std::string& saver =
          savers.try_emplace(survey_here(source, config, true).at(source.name).file, source.name).first->second;
      if (saver != source.name) fail(Errc::invalid_argument, "region {} is saved to the same file", quote(saver));
    });
  }
}

/// For all of the sources that aren't copies.
void check_options_match(const SourcesConfig& config, const Surveyed& surveyed) {
  const auto is_served = [&](const std::string& name, bool Entry::*way) {
    return std::ranges::any_of(surveyed, [&](const auto& source) {
      return std::ranges::any_of(source.second,
                                 [&](const auto& entry) { return entry.second.*way && is_within(entry.first, name); });
    });
  };
  for (const std::string& name : config.writable) {
    if (is_served(name, &Entry::writable)) continue;
    fail(Errc::invalid_argument, "--writable: no file, folder or size is served as {}; give the NAME of a NAME=SOURCE",
         quote(name));
  }
  for (const std::string& name : config.mapped) {
    if (is_served(name, &Entry::mapped)) continue;
    fail(Errc::invalid_argument, "--map: no read-only file or folder is served as {}; give the NAME of a NAME=SOURCE",
         quote(name));
  }
}

}  // namespace

std::map<std::string, std::string> LoadedSources::check(const SourcesConfig& config) {
  check_distinct(config);
  Surveyed surveyed;
  std::map<std::string, std::string> givers;
  for (const RegionSource& source : config.sources) {
    if (source.kind == RegionSource::Kind::copy) continue;
    blame_source(config, source.name, [&] {
      for (const auto& [name, entry] : surveyed[source.name] = survey_here(source, config, false)) {
        const std::string& giver = givers.try_emplace(name, source.name).first->second;
        if (giver != source.name) refuse_clash(name, giver, source.name);
      }
    });
  }
  check_options_match(config, surveyed);
  return givers;
}

std::vector<std::string> LoadedSources::configure(const SourcesConfig& config, std::optional<std::uint64_t> server_id) {
  check_distinct(config);
  const bool same_options = config.writable == config_.writable && config.mapped == config_.mapped;
  const SourcesConfig earlier = std::exchange(config_, config);
  const bool had_saved =
      std::ranges::any_of(earlier.sources, [](const RegionSource& one) { return one.save_every.has_value(); });
  std::map<std::string, const RegionSource*> known;
  for (const RegionSource& source : earlier.sources) known[source.name] = &source;

  // Files are looked at first, so that a mistake is found before a long load or copy.
  Surveyed surveyed;
  std::vector<std::string> to_refresh;
  std::vector<const RegionSource*> edited;
  for (const RegionSource& source : config_.sources) {
    const bool is_copy = source.kind == RegionSource::Kind::copy;
    if (known.contains(source.name) && *known[source.name] == source && (same_options || is_copy)) {
      to_refresh.push_back(source.name);
      surveyed[source.name].insert(of(source.name).begin(), of(source.name).end());
    } else {
      edited.push_back(&source);
      if (had_saved && source.kind == RegionSource::Kind::path) to_refresh.push_back(source.name);
      if (!is_copy) blame_source(config_, source.name, [&] { surveyed[source.name] = survey(source, server_id); });
    }
    known.erase(source.name);
  }
  check_options_match(config_, surveyed);
  check_memory(surveyed);

  for (const auto& [dropped, source] : known) loaded_.erase(dropped);
  for (const RegionSource* source : edited) {
    blame_source(config_, source->name, [&] {
      const bool is_copy = source->kind == RegionSource::Kind::copy;
      loaded_[source->name] = make_consistent(*source, is_copy ? survey(*source, server_id) : surveyed[source->name]);
    });
  }
  source_numbers_.clear();
  saved_by_file_.clear();
  for (const RegionSource& source : config_.sources) {
    const Regions& regions = of(source.name);
    blame_source(config_, source.name, [&] { check_names(source.name, regions); });
    source_numbers_.emplace(source.name, source_numbers_.size());
    const auto whole = regions.find(source.name);
    if (whole != regions.end() && whole->second.saved) saved_by_file_[resolved(whole->second.file)] = source.name;
  }
  return to_refresh;
}

LoadedSources::Regions LoadedSources::load_changes(const std::string& source, std::uint64_t server_id) const {
  const RegionSource& given = config_.sources.at(source_numbers_.at(source));
  Regions regions = make_consistent(given, survey(given, server_id));
  check_names(source, regions);
  return regions;
}

const LoadedSources::Regions& LoadedSources::of(const std::string& source) const {
  static const Regions none;
  const auto found = loaded_.find(source);
  return found != loaded_.end() ? found->second : none;
}

const LoadedSources::Loaded* LoadedSources::find(const std::string& name) const {
  for (std::size_t end = 0; end != std::string::npos;) {  // Only a source named by a prefix can have this name.
    end = name.find('/', end + 1);
    const Regions& regions = of(name.substr(0, end));
    if (const auto found = regions.find(name); found != regions.end()) return &found->second;
  }
  return nullptr;
}

const std::string* LoadedSources::saver_of(const std::string& file) const {
  const auto found = saved_by_file_.find(resolved(file));
  return found != saved_by_file_.end() ? &found->second : nullptr;
}

void LoadedSources::check_names(const std::string& source, const Regions& regions) const {
  for (const auto& [name, region] : regions) {
    for (std::size_t end = 0; end != std::string::npos;) {
      end = name.find('/', end + 1);
      const std::string other = name.substr(0, end);
      if (other != source && of(other).contains(name)) refuse_clash(name, other, source);
    }
  }
}

Entries LoadedSources::survey(const RegionSource& source, std::optional<std::uint64_t> server_id) const {
  if (source.kind == RegionSource::Kind::copy) {
    return survey_copy(source, config_, {of(source.name).begin(), of(source.name).end()}, server_id);
  }
  Entries entries = survey_here(source, config_, false);
  keep_saved(source, entries);
  return entries;
}

void LoadedSources::keep_saved(const RegionSource& source, Entries& entries) const {
  const auto entry = entries.find(source.name);
  if (entry == entries.end() || !entry->second.writable || entry->second.file.empty()) return;
  const std::string* const saver = saver_of(entry->second.file);
  if (saver == nullptr || (!source.save_every && *saver != source.name)) return;
  const Loaded& known = of(*saver).at(*saver);
  if (source.size != 0 && source.size != known.region.size()) {
    fail(Errc::invalid_argument, "a saved region keeps its size; stop the server and resize the file");
  }
  if (source.save_every) entry->second.claim = known.claim;
  entry->second.version = known.version;
  entry->second.size = 0;
  entry->second.make = [region = known.region] { return region; };
}

void LoadedSources::check_memory(const Surveyed& surveyed) const {
  const std::uint64_t available = available_memory();
  std::uint64_t left = available;
  for (const RegionSource& source : config_.sources) {
    if (!surveyed.contains(source.name)) continue;
    const Regions& known = of(source.name);
    for (const auto& [name, entry] : surveyed.at(source.name)) {
      if (known.contains(name) && known.at(name).version == entry.version) continue;
      if (entry.size > left) {
        fail(Errc::host_limit, "region {} needs {} of memory, but {} is available{}; serve less, or free some",
             quote(name), format_size(entry.size), format_size(left),
             left < available ? " after the regions before it" : "");
      }
      left -= entry.size;
    }
  }
}

LoadedSources::Regions LoadedSources::make_consistent(const RegionSource& source, Entries entries) const {
  constexpr int most_tries = 4;
  Regions regions = of(source.name);
  if (source.kind != RegionSource::Kind::path || entries.contains(source.name)) {
    make_changed(source, entries, regions);
    return regions;
  }
  for (int tries = 1;; ++tries) {
    std::exception_ptr failure;
    try {
      make_changed(source, entries, regions);
    } catch (const Error& error) {
      if (error.errc() != Errc::not_found) throw;
      failure = std::current_exception();  // A file that has gone is a change like any other.
    }
    if (count_differences(survey_here(source, config_, true), entries) == 0) {
      if (failure) std::rethrow_exception(failure);
      return regions;
    }
    if (tries == most_tries) {
      fail(Errc::corrupt,
           "folder {} changed each of the {} times that it was loaded; wait until its writer is done, or write each "
           "version to a new folder and move a link to it",
           quote(source.location), most_tries);
    }
    log(LogLevel::info, "folder {} changed while it was loaded; loading the changes", quote(source.location));
    std::this_thread::sleep_for(250ms);
    entries = survey_here(source, config_, true);
  }
}

void LoadedSources::make_changed(const RegionSource& source, const Entries& entries, Regions& regions) {
  std::erase_if(regions, [&](const auto& known) {
    const auto entry = entries.find(known.first);
    return entry == entries.end() || entry->second.version != known.second.version;
  });
  for (const auto& [name, entry] : entries) {
    const auto known = regions.find(name);
    const auto claim = source.save_every && !entry.claim ? SavedRegions::claim(entry.file) : entry.claim;
    Loaded loaded =
        known != regions.end() ? Loaded{entry, known->second.region, known->second.saved} : Loaded{entry, entry.make()};
    loaded.make = nullptr;
    loaded.claim = claim;
    loaded.saved = loaded.saved || source.save_every.has_value();
    regions.insert_or_assign(name, std::move(loaded));
  }
}

}  // namespace longarm::files
