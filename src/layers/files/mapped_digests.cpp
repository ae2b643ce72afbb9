#include "files/mapped_digests.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"

namespace longarm::files {

MappedDigests::MappedDigests(const LoadedSources& sources) {
  for (const auto& [source, regions] : sources.all()) {
    for (const auto& [name, loaded] : regions) {
      if (loaded.mapped) waiting_.push_back({source, loaded});
    }
  }
}

std::optional<std::string> MappedDigests::advance() {
  const File& file = waiting_.front();
  try {
    if (file.loaded.region.digest().empty() && !hash_more(file.loaded)) return std::nullopt;
  } catch (const Error& error) {
    log(LogLevel::warning, "{} gets no digest: {}", quote(file.loaded.file), error.what());
  }
  input_.reset();
  digest_ = Digest();
  const std::string source = file.source;
  waiting_.pop_front();
  return done() || waiting_.front().source != source ? std::optional(source) : std::nullopt;
}

// It reads the file and not the mapping, which would raise SIGBUS if the file were cut short.
bool MappedDigests::hash_more(const LoadedSources::Loaded& loaded) {
  if (!input_ && !loaded.version.starts_with(input_.emplace(loaded.file).version() + ' ')) {
    fail(Errc::corrupt, "it has changed since it was mapped; reload");
  }
  if (input_->add_to(digest_, 8_MiB) > 0) return false;
  loaded.region.set_digest(digest_.text());
  return true;
}

}  // namespace longarm::files
