// Axolotl's sweep files: a list of values for each key, and under `_` a list of settings that change together.
#pragma once

#include "base/files.h"
#include "config/value.h"

namespace drover::config {

// What one run changes. Each setting is a mapping's member.
struct SweepRun {
  std::vector<Value> settings;

  std::vector<std::string> flags() const;
  std::string describe() const;  // "key value, key value"
};

// Every combination, with the last key changing fastest. Throws InputError for a file of another form. The keys and
// values themselves are not checked.
std::vector<SweepRun> read_sweep(const fs::path& file);

// On one line, as a flag takes it.
std::string flow_text(const Value& value);

}  // namespace drover::config
