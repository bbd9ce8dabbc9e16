// Folders are written under a hidden name, and take their place only when whole.
#pragma once

#include "base/files.h"

namespace drover::checkpoint {

// Whether a file of this name is part of a model or an adapter.
bool is_export_file(const std::string& name);
bool holds_adapter(const fs::path& folder);

// Starts empty. Unless it is published, it is removed again.
class Staging {
 public:
  // Of several ranks one owns it, and the others only learn its path.
  Staging(const fs::path& parent, std::string_view name, bool owns = true);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  const fs::path& path() const { return path_; }

  // Its files take the place of any export in the parent, whose files go so that none is loaded by mistake.
  // No other file is lost.
  void publish_as_export();
  // It takes the place of the parent's folder of its name.
  void publish_as_folder();

 private:
  fs::path parent_;
  std::string name_;
  fs::path path_;
  bool removes_;
};

// Hides it first, so that no part of it is ever seen under its name.
void remove_folder_whole(const fs::path& folder);

// Removes what a killed process was writing or removing in `folder`. A staged export stays, as it may be the only copy.
void remove_leftovers(const fs::path& folder);

}  // namespace drover::checkpoint
