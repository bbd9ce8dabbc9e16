// The environment variables that the Python client of the Hub reads, with the same meanings.
#pragma once

#include <string>

#include "base/files.h"
#include "hub/token.h"

namespace drover::hub {

struct Environment {
  std::string endpoint;  // Without a final slash.
  fs::path cache;
  Token token;
  bool offline = false;
  long metadata_timeout = 10;  // Seconds for a whole HEAD request.
  long download_timeout = 10;  // Seconds that a download may stall.
  std::string ca_file;
  std::string ca_folder;
};

// Throws InputError for a malformed endpoint or token.
Environment read_environment();

}  // namespace drover::hub
