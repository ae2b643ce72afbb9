#pragma once

#include "cli/options/arguments.hpp"
#include "files/source_publisher.hpp"

namespace longarm::cli {

/// What SIGHUP does to a running server.
class Reloader {
 public:
  /// `started` must outlive it.
  Reloader(const Arguments& started, Server& server, files::SourcePublisher& publisher);

  /// Applies the configuration, whole or not at all, and then looks at the sources. It logs how that went.
  void reload();

 private:
  /// Those of the start, with what a reload may change as the configuration file has it now.
  [[nodiscard]] Arguments read_again() const;
  [[nodiscard]] std::string read_token(const Arguments& edited) const;
  void name_ignored_keys(const Arguments& edited) const;

  const Arguments& started_;
  Server& server_;
  files::SourcePublisher& publisher_;
  std::string token_;
  NamedTokens tokens_;
};

}  // namespace longarm::cli
