#include "cli/publisher.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <longarm/replicas.hpp>
#include <thread>

#include "base/error.hpp"
#include "base/host.hpp"
#include "base/log.hpp"
#include "base/socket_address.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/terminal.hpp"

namespace longarm::cli {
namespace {

/// Whether `name` is `folder`, or lies under it.
bool is_within(const std::string& name, const std::string& folder) {
  return (name + "/").starts_with(folder.ends_with('/') ? folder : folder + "/");
}

std::string file_version(const struct stat& file) {
  return fmt::format("{} {} {} {}.{} {}.{}", file.st_dev, file.st_ino, file.st_size, file.st_mtim.tv_sec,
                     file.st_mtim.tv_nsec, file.st_ctim.tv_sec, file.st_ctim.tv_nsec);
}

/// Calls `visit(path, name, status)` for each file under a folder. Links to files are followed, but not to folders.
template <class Visit>
void walk_folder(const std::filesystem::path& folder, const std::string& name, bool quietly, const Visit& visit) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    const std::string path = entry->path();
    const std::string inner = name + "/" + entry->path().filename().string();
    struct stat file {};
    check(stat(path.c_str(), &file), "read " + quote(path));
    if (S_ISREG(file.st_mode)) {
      visit(path, inner, file);
    } else if (S_ISDIR(file.st_mode) && !entry->is_symlink()) {
      walk_folder(path, inner, quietly, visit);
    } else if (!quietly) {
      log(LogLevel::warning, "left out {}: it is a link to a folder, or a special file", quote(path));
    }
  }
  if (error) throw errno_error("read " + quote(folder.string()), error.value());
}

/// How many names one of two maps lacks, or has with another `version`.
template <class Left, class Right>
std::size_t count_differences(const Left& left, const Right& right) {
  std::size_t shared = 0;
  std::size_t same = 0;
  for (const auto& [name, entry] : left) {
    const auto other = right.find(name);
    if (other == right.end()) continue;
    ++shared;
    if (other->second.version == entry.version) ++same;
  }
  return left.size() + right.size() - shared - same;
}

/// Where a copy looks for newer contents. Any replica would do for the first copy, but now this server is one of
/// them, and others may be as stale. So it asks the one that joined first, of those that answer.
std::string locate_origin(const Client& client, const std::string& source, std::uint64_t own_id) {
  const Location location = Location::parse(source);
  if (!location.address.starts_with('@')) return source;
  const std::string service = location.address.substr(1);
  std::vector<ServiceInfo> others = client.services(service);
  std::erase_if(others,
                [&](const ServiceInfo& server) { return server.name != service || server.server_id == own_id; });
  // One that is slow to answer doesn't hold up the attempts on the next ones, so silent servers time out together.
  std::vector<Operation<Connection>> attempts;
  const auto try_next = [&] { attempts.push_back(client.async_connect(others[attempts.size()], {.timeout = 3s})); };
  for (std::size_t index = 0; index < others.size(); ++index) {
    if (index == attempts.size()) try_next();
    while (attempts.size() < others.size() && !attempts[index].wait_for(100ms)) try_next();
    if (auto connection = attempts[index].result()) return connection.value().info().peer + "/" + location.region;
  }
  fail(Errc::unreachable, "no other server of {} answers; start one, and reload again", quote(location.address));
}

}  // namespace

Publisher::Publisher(const Arguments& arguments, Server& server) : arguments_(arguments), server_(server) {
  for (const Source& source : arguments.sources) {
    if (!published_.try_emplace(source.name).second) {
      fail(Errc::invalid_argument, "region {} is given twice; give each source a name of its own", quote(source.name));
    }
    if (source.kind == Source::Kind::copy && is_writable(source.name)) {
      fail(Errc::invalid_argument, "--writable: {} is a copy, and a copy is read-only", quote(source.name));
    }
  }
}

void Publisher::load() {
  // Files are looked at first, so that a mistake is found before a long load or copy.
  std::map<std::string, Entries> surveyed;
  std::vector<std::string> unmatched = arguments_.writable;
  const std::uint64_t available = available_memory();
  std::uint64_t left = available;
  for (const Source& source : arguments_.sources) {
    if (source.kind == Source::Kind::copy) continue;
    for (const auto& entry : surveyed[source.name] = survey(source, Survey::first)) {
      if (entry.second.size > left) {
        fail(Errc::host_limit, "region {} needs {} of memory, but {} is available{}; serve less, or free some",
             quote(entry.first), format_size(entry.second.size), format_size(left),
             left < available ? " after the regions before it" : "");
      }
      left -= entry.second.size;
      std::erase_if(unmatched, [&](const std::string& name) { return is_within(entry.first, name); });
    }
  }
  if (!unmatched.empty()) {
    fail(Errc::invalid_argument, "--writable: no file, folder or size is served as {}; give the NAME of a NAME=SOURCE",
         quote(unmatched[0]));
  }
  for (const Source& source : arguments_.sources) {
    update(source, source.kind == Source::Kind::copy ? survey(source, Survey::first) : surveyed[source.name]);
  }
}

void Publisher::reload() {
  std::size_t changed = 0;
  std::size_t failed = 0;
  for (const Source& source : arguments_.sources) {
    try {
      changed += update(source, survey(source, Survey::reload));
    } catch (const std::exception& error) {
      ++failed;
      log(LogLevel::error, "kept {} as it was: {}", quote(source.name), error.what());
    }
  }
  log(LogLevel::info, "reloaded: {} changed, {} failed", counted(changed, "region"), counted(failed, "source"));
}

Publisher::Entries Publisher::survey(const Source& source, Survey purpose) const {
  if (source.kind == Source::Kind::path) return survey_path(source, purpose == Survey::recheck);
  if (source.kind == Source::Kind::copy) return survey_copy(source, purpose == Survey::first);
  return {{source.name, {"zeroed", source.size, [size = source.size] { return Region::create(size); }}}};
}

Publisher::Entries Publisher::survey_path(const Source& source, bool quietly) const {
  Entries entries;
  const auto add = [&](const std::string& path, const std::string& name, const struct stat& file) {
    check_name("region", name);
    const Access access = is_writable(name) ? Access::read_write : Access::read;
    entries[name] = {S_ISREG(file.st_mode) ? file_version(file) : "read once", static_cast<std::uint64_t>(file.st_size),
                     [path, access] { return Region::load(path, access); }};
  };
  struct stat file {};
  check(stat(source.location.c_str(), &file), "read " + quote(source.location));
  S_ISDIR(file.st_mode) ? walk_folder(source.location, source.name, quietly, add)
                        : add(source.location, source.name, file);
  if (entries.empty()) fail(Errc::not_found, "folder {} has no files to serve", quote(source.location));
  return entries;
}

Publisher::Entries Publisher::survey_copy(const Source& source, bool starting) const {
  const Client client(arguments_.client_options());
  const std::string location = starting ? source.location : locate_origin(client, source.location, server_.status().id);
  Entries entries;
  if (!starting) {
    const std::string origin = Location::parse(location).region;
    const Replicas replicas(client, location);
    for (const RegionInfo& region : replicas.regions()) {
      const std::string name = source.name + region.name.substr(origin.size() - (origin.ends_with('/') ? 1 : 0));
      entries[name].version = region.digest;
    }
    if (count_differences(entries, published_.at(source.name)) == 0) return entries;
    entries.clear();
  }

  std::optional<Progress> progress;
  const auto show = [&](std::uint64_t copied, std::uint64_t total) {
    if (!progress) progress.emplace(total);
    progress->add(copied - std::min(copied, progress->bytes()));
  };
  const std::vector<std::string>& listen = arguments_.server.listen;
  const CopyOptions options{.listen = listen.empty() ? std::vector<std::string>{"127.0.0.1"} : listen,
                            .allow_anyone = arguments_.server.allow_anyone,
                            .wait = starting,
                            .progress = show};
  for (const auto& [suffix, region] : copy_regions(client, location, options)) {
    check_name("region", source.name + suffix);
    entries[source.name + suffix] = {region.digest(), 0, [copy = region] { return copy; }};
  }
  return entries;
}

bool Publisher::is_writable(const std::string& name) const {
  return std::any_of(arguments_.writable.begin(), arguments_.writable.end(),
                     [&](const std::string& writable) { return is_within(name, writable); });
}

std::size_t Publisher::update(const Source& source, Entries entries) {
  // Everything is loaded before any name moves, so that a failure leaves the source as it was.
  Regions regions = make_consistent(source, std::move(entries));
  Regions& current = published_.at(source.name);
  const std::size_t changed = count_differences(regions, current);
  if (changed == 0) return 0;

  const bool was_single = current.contains(source.name);
  const bool was_folder = !was_single && !current.empty();
  const bool is_single = regions.contains(source.name);
  current.swap(regions);
  try {
    is_single ? server_.publish(source.name, current.at(source.name).region) : publish_all_under(source.name);
  } catch (...) {
    current.swap(regions);
    throw;
  }
  if (is_single && was_folder) publish_all_under(source.name);
  if (!is_single && was_single) server_.unpublish(source.name);
  return changed;
}

Publisher::Regions Publisher::make_consistent(const Source& source, Entries entries) const {
  constexpr int most_tries = 4;
  Regions regions = published_.at(source.name);
  if (source.kind != Source::Kind::path || entries.contains(source.name)) {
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
    if (count_differences(survey(source, Survey::recheck), entries) == 0) {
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
    entries = survey(source, Survey::recheck);
  }
}

void Publisher::make_changed(const Source& source, const Entries& entries, Regions& regions) const {
  std::erase_if(regions, [&](const auto& known) {
    const auto entry = entries.find(known.first);
    return entry == entries.end() || entry->second.version != known.second.version;
  });
  for (const auto& [name, entry] : entries) {
    for (std::size_t end = 0; end != std::string::npos;) {  // Only a source named by a prefix can have this name.
      end = name.find('/', end + 1);
      const auto other = published_.find(name.substr(0, end));
      if (other == published_.end() || other->first == source.name || !other->second.contains(name)) continue;
      fail(Errc::invalid_argument, "region {} comes from both {} and {}; rename one of them", quote(name),
           quote(other->first), quote(source.name));
    }
    if (!regions.contains(name)) regions.emplace(name, Loaded{entry.version, entry.make()});
  }
}

// Publishing a folder replaces all that is under it, and other sources may have names there too.
void Publisher::publish_all_under(const std::string& folder) {
  const std::string prefix = folder + "/";
  std::map<std::string, Region> members;
  for (const auto& [source, regions] : published_) {
    for (auto next = regions.lower_bound(prefix); next != regions.end() && next->first.starts_with(prefix); ++next) {
      members.emplace(next->first.substr(prefix.size()), next->second.region);
    }
  }
  server_.publish_folder(folder, members);
}

}  // namespace longarm::cli
