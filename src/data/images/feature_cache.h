// Keeps a frozen vision tower's results on disk for the length of a run, so that each image goes through it once. The
// ranks that see one folder share them. Whatever goes wrong with it only means that an image is computed again.
#pragma once

#include <optional>
#include <set>
#include <span>

#include "base/files.h"

namespace drover::data {

class FeatureCache {
 public:
  struct Options {
    fs::path parent;
    std::string run;                              // A name that all of its ranks use, and no other run.
    int64_t reserved_bytes = 0;                   // The cache takes at most half of the free space beyond them.
    std::optional<std::set<std::string>> wanted;  // The images that will come again. Unset: all.
  };

  // Also removes the folders of runs that were killed.
  explicit FeatureCache(Options options);
  FeatureCache(const FeatureCache&) = delete;
  FeatureCache& operator=(const FeatureCache&) = delete;
  ~FeatureCache();  // The last rank to end removes the folder.

  bool has(const std::string& key) const;
  bool read(const std::string& key, std::span<char> features) const;  // Whether it was there.
  bool wants(const std::string& key) const { return !is_full_ && (!wanted_ || wanted_->contains(key)); }
  void write(const std::string& key, std::string_view features);

 private:
  fs::path folder_;
  std::optional<std::set<std::string>> wanted_;
  int64_t least_free_bytes_;
  int lock_ = -1;  // The folder, open and with a shared lock, which tells other runs that this one lives.
  bool is_full_ = false;
};

}  // namespace drover::data
