#include "files/survey.hpp"

#include <fcntl.h>

#include <algorithm>
#include <longarm/replicas.hpp>

#include <longarm/service.hpp>
#include "base/error.hpp"
#include "base/socket_address.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "files/folder_walk.hpp"

namespace longarm::files {
namespace {

/// Where a copy looks for newer contents. Any replica would do for the first copy, but now this server is one of
/// them, and others may be as stale. So it asks the one that joined first, of those that answer.
std::string locate_origin(const Client& client, const std::string& source, std::uint64_t own_id) {
  const Location location = Location::parse(source);
  if (!location.address.starts_with('@')) return source;
  const Service service(client, location.address);
  std::vector<ServiceInfo> others = service.servers();
  std::erase_if(others, [&](const ServiceInfo& server) { return server.server_id == own_id; });
  // One that is slow to answer doesn't hold up the attempts on the next ones, so silent servers time out together.
  std::vector<Operation<Connection>> attempts;
  const auto try_next = [&] { attempts.push_back(service.async_connect(others[attempts.size()], {.timeout = 3s})); };
  for (std::size_t index = 0; index < others.size(); ++index) {
    if (index == attempts.size()) try_next();
    while (attempts.size() < others.size() && !attempts[index].wait_for(100ms)) try_next();
    if (auto connection = attempts[index].result()) return connection.value().info().peer + "/" + location.region;
  }
  fail(Errc::unreachable, "no other server of {} answers; start one, and reload again", quote(location.address));
}

Entry file_entry(const std::string& path, const struct stat& file, bool writable, bool mapped) {
  check(faccessat(AT_FDCWD, path.c_str(), R_OK, AT_EACCESS), "read " + quote(path));
  const Access access = writable ? Access::read_write : Access::read;
  return {
      .version = fmt::format("{} {} {}", S_ISREG(file.st_mode) ? file_version(file) : "read once", writable, mapped),
      .size = mapped ? 0 : static_cast<std::uint64_t>(file.st_size),
      .make = [=] { return mapped ? Region::map(path) : Region::load(path, access); },
      .file = path,
      .writable = writable,
      .mapped = mapped};
}

/// Its `file` has no links in it, since each save replaces that name.
Entry saved_entry(const RegionSource& source) {
  std::error_code error;
  const std::filesystem::path path =
      std::filesystem::weakly_canonical(std::filesystem::absolute(source.location), error);
  const std::string action = "save to " + quote(source.location);
  if (error) throw errno_error(action, error.value());
  check(faccessat(AT_FDCWD, path.parent_path().c_str(), W_OK | X_OK, AT_EACCESS), action);
  struct stat file {};
  if (stat(path.c_str(), &file) < 0) {
    if (errno != ENOENT) throw errno_error(action);
    if (source.size == 0)
      fail(Errc::not_found, "{} doesn't exist; to start with zeros, add a size", quote(source.location));
    return {fmt::format("{} zeros for {}", source.size, path.string()), source.size,
            [size = source.size] { return Region::create(size); }, path, true};
  }
  if (!S_ISREG(file.st_mode))
    fail(Errc::invalid_argument, "save_every needs a plain file, which {} is not", quote(source.location));
  if (source.size != 0 && source.size != static_cast<std::uint64_t>(file.st_size)) {
    fail(Errc::invalid_argument,
         "{} has {}, but the size is {}; stop the server and resize the file, or leave out the size",
         quote(source.location), counted(file.st_size, "byte"), source.size);
  }
  return file_entry(path, file, true, false);
}

}  // namespace

bool is_within(const std::string& name, const std::string& folder) {
  return (name + "/").starts_with(folder.ends_with('/') ? folder : folder + "/");
}

Entries survey_here(const RegionSource& source, const SourcesConfig& config, bool quietly) {
  if (source.kind == RegionSource::Kind::size) {
    const auto make = [size = source.size] { return Region::create(size); };
    return {{source.name, {fmt::format("{} zeros", source.size), source.size, make, "", true}}};
  }
  if (source.save_every) return {{source.name, saved_entry(source)}};
  Entries entries;
  const auto add = [&](const std::string& path, const std::string& name, const struct stat& file) {
    check_name("region", name);
    const auto covers = [&](const std::string& given) { return is_within(name, given); };
    const bool writable = source.writable || std::ranges::any_of(config.writable, covers);
    const bool mapped = source.map || std::ranges::any_of(config.mapped, covers);
    if (writable && mapped) fail(Errc::invalid_argument, "region {} is mapped, so it can't be writable", quote(name));
    entries[name] = file_entry(path, file, writable, mapped);
  };
  struct stat file {};
  check(stat(source.location.c_str(), &file), "read " + quote(source.location));
  S_ISDIR(file.st_mode) ? walk_folder(source.location, source.name, quietly, add)
                        : add(source.location, source.name, file);
  if (entries.empty()) fail(Errc::not_found, "folder {} has no files to serve", quote(source.location));
  return entries;
}

Entries survey_copy(const RegionSource& source, const SourcesConfig& config, const Entries& known,
                    std::optional<std::uint64_t> own_id) {
  ClientOptions reaching = config.copy_client();
  if (own_id) reaching.wait_for_server = false;  // The next reload would have to wait too.
  const Client client(reaching);
  const std::string location = own_id ? locate_origin(client, source.location, *own_id) : source.location;
  Entries entries;
  if (!known.empty()) {
    const std::string origin = Location::parse(location).region;
    const Replicas replicas(client, location);
    for (const RegionInfo& region : replicas.regions()) {
      const std::string name = source.name + region.name.substr(origin.size() - (origin.ends_with('/') ? 1 : 0));
      entries[name].version = region.digest;
    }
    if (count_differences(entries, known) == 0) return entries;
    entries.clear();
  }

  CopyOptions options = config.copy_options();
  options.wait = !own_id;
  for (const auto& [suffix, region] : copy_regions(client, location, options)) {
    check_name("region", source.name + suffix);
    entries[source.name + suffix] = {region.digest(), 0, [copy = region] { return copy; }};
  }
  return entries;
}

}  // namespace longarm::files
