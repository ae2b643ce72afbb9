#include "buckets/index.hpp"

#include "base/text.hpp"
#include "buckets/calls.hpp"

namespace longarm::buckets {
namespace {

std::string_view file_above(const Files& files, std::string_view name) {
  for (std::size_t slash = name.find('/'); slash != std::string_view::npos; slash = name.find('/', slash + 1)) {
    if (files.contains(name.substr(0, slash))) return name.substr(0, slash);
  }
  return {};
}

std::map<std::string, Region> regions_of(const Files& files) {
  std::map<std::string, Region> regions;
  for (const auto& [name, file] : files) regions.emplace_hint(regions.end(), name, file.region);
  return regions;
}

void for_each_folder_of(std::string_view name, const auto& visit) {
  for (std::size_t slash = name.find('/'); slash != std::string_view::npos; slash = name.find('/', slash + 1))
    visit(name.substr(0, slash));
}

std::string name_in(const std::string& tree, const std::string& inner) {
  return inner.empty() ? tree : join_names(tree, inner);
}

}  // namespace

// Flushing a large change takes long, and its client may give up and send a newer one meanwhile.
class Index::Turn {
 public:
  Turn(Index& index, const std::string& name) : index_(index) {
    const std::lock_guard lock(index_.mutex_);
    place_ = index_.turns_.insert(index_.turns_.end(), &name);
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    const std::lock_guard lock(index_.mutex_);
    index_.turns_.erase(place_);
    index_.turn_ended_.notify_all();
  }

  void wait() const {
    const std::string own = **place_ + '/';
    const auto overlaps = [&](const std::string* other) {
      return own.starts_with(*other + '/') || other->starts_with(own);
    };
    std::unique_lock lock(index_.mutex_);
    index_.turn_ended_.wait(lock, [&] { return std::none_of(index_.turns_.begin(), place_, overlaps); });
  }

 private:
  Index& index_;
  std::list<const std::string*>::iterator place_;
};

void check_is_tree(const Files& files) {
  for (const auto& [name, file] : files) {
    if (const std::string_view above = file_above(files, name); !above.empty()) {
      fail(Errc::invalid_argument, "the upload has {} as a file and as a folder; rename one", quote(above));
    }
  }
}

Index::Index(std::string bucket, ServerNames server, Storage& storage, std::shared_ptr<Ledger> ledger)
    : bucket_(std::move(bucket)), server_(std::move(server)), storage_(storage), ledger_(std::move(ledger)) {
  const Files loaded = storage.load(ledger_);
  std::vector<File> none;
  record({files_.end(), files_.end()}, "", loaded, none);
  server_.publish_folder(bucket_, regions_of(loaded));
}

std::optional<File> Index::find(std::string_view name) const {
  const std::lock_guard lock(mutex_);
  const auto found = files_.find(name);
  return found == files_.end() ? std::nullopt : std::optional(found->second);
}

Files Index::tree_at(const std::string& name) const {
  Files tree;
  const std::lock_guard lock(mutex_);
  const bool is_folder = !files_.contains(name);
  for (auto [at, end] = range_of(name, is_folder); at != end; ++at)
    tree.emplace_hint(tree.end(), is_folder ? at->first.substr(name.size() + 1) : "", at->second);
  return tree;
}

Index::Range Index::range_of(const std::string& name, bool is_folder) const {
  constexpr char after_slash = '/' + 1;
  return is_folder ? Range(files_.lower_bound(name + '/'), files_.lower_bound(name + after_slash))
                   : files_.equal_range(name);
}

void Index::check_place(const std::string& name, bool is_folder) const {
  const std::lock_guard lock(mutex_);
  check_place_locked(name, is_folder);
}

void Index::check_place_locked(const std::string& name, bool is_folder) const {
  if (const std::string file(file_above(files_, is_folder ? name + '/' : name)); !file.empty()) {
    fail(Errc::invalid_argument, "{} is a file, so it can't be a folder; remove it first, or choose another name",
         quote(join_names(bucket_, file)));
  }
  if (const auto [first, end] = range_of(name, true); !is_folder && first != end) {
    fail(Errc::invalid_argument, "{} is a folder, so it can't be a file; name a file in it, or remove it first",
         quote(join_names(bucket_, name)));
  }
}

std::set<std::string> Index::folders_of(const std::string& name, const Files& tree) const {
  std::set<std::string> folders;
  for (const auto& [inner, file] : tree) {
    for_each_folder_of(name_in(name, inner), [&](std::string_view folder) { folders.emplace(folder); });
    check_folder_count(folders.size());
  }
  return folders;
}

void Index::check_folder_count(std::size_t count) const {
  if (count <= most_folders_) return;
  fail(Errc::too_large, "bucket {} would have more than {} folders; remove some, or make it larger", quote(bucket_),
       most_folders_);
}

std::uint64_t Index::replace(const std::string& name, bool is_folder, const Files& tree, bool only_if_new) {
  const std::set<std::string> folders = folders_of(name, tree);
  // Freeing these two can take long, so it comes after the turn and the lock.
  std::vector<File> displaced;
  std::unique_ptr<Change> change;
  const Turn turn(*this, name);
  change = storage_.prepare(tree);
  turn.wait();
  const std::lock_guard lock(changing_);
  check_place_locked(name, is_folder);
  const Range old = range_of(name, is_folder);
  const auto count = static_cast<std::uint64_t>(std::distance(old.first, old.second));
  if (count == 0 ? tree.empty() : only_if_new) return count;
  if (tree.size() > count && files_.size() - count + tree.size() > max_bucket_files) {
    fail(Errc::too_large, "bucket {} would have more than {} files; remove some", quote(bucket_), max_bucket_files);
  }
  const auto is_new = [&](const std::string& folder) { return !folders_.contains(folder); };
  if (const auto added = std::ranges::count_if(folders, is_new); added > 0) check_folder_count(folders_.size() + added);
  std::exception_ptr unflushed;
  if (change) {
    change->make(name);
    try {
      change->flush();
    } catch (const std::exception&) {
      unflushed = std::current_exception();  // The directory has changed all the same.
    }
  }
  publish(name, is_folder, tree);
  record(old, name, tree, displaced);
  ledger_->update([](BucketStatus& status) { ++status.commits; });
  if (unflushed) std::rethrow_exception(unflushed);
  return count;
}

void Index::publish(const std::string& name, bool is_folder, const Files& tree) const {
  const std::string full_name = join_names(bucket_, name);
  if (is_folder) return server_.publish_folder(full_name, regions_of(tree));
  tree.empty() ? server_.unpublish(full_name) : server_.publish(full_name, tree.begin()->second.region);
}

void Index::record(Range old, const std::string& name, const Files& tree, std::vector<File>& displaced) {
  const std::lock_guard lock(mutex_);
  for (auto at = old.first; at != old.second; at = files_.erase(at)) {
    for_each_folder_of(at->first, [&](std::string_view folder) {
      if (const auto known = folders_.find(folder); --known->second == 0) folders_.erase(known);
    });
    Contents& contents = *displaced.emplace_back(at->second).contents;
    if (--contents.names == 0) used_ -= contents.room.bytes();
  }
  for (const auto& [inner, file] : tree) {
    const std::string& full_name = files_.emplace(name_in(name, inner), file).first->first;
    for_each_folder_of(full_name, [&](std::string_view folder) { ++folders_[std::string(folder)]; });
    if (file.contents->names++ == 0) used_ += file.contents->room.bytes();
  }
  ledger_->update([&](BucketStatus& status) {
    status.used = used_;
    status.files = files_.size();
  });
}

}  // namespace longarm::buckets
