// Loads configs from text, for the tests of this folder.
#pragma once

#include <gmock/gmock.h>

#include "config/load.h"
#include "support/scratch.h"

namespace drover::testing {

using Flags = std::vector<std::string>;
using Texts = std::vector<std::string>;

inline config::LoadedConfig load_file(const std::string& text, const Flags& flags = {}) {
  const ScratchFolder folder;
  return config::load_config(folder.write("run.yaml", text), flags);
}

// `text` starts on line 2, after `base_model`.
inline config::LoadedConfig load(const std::string& text, const Flags& flags = {}) {
  return load_file("base_model: m\n" + text, flags);
}

inline std::string refusal(const std::string& text, const Flags& flags = {}) {
  return input_error([&] { load(text, flags); });
}

// A config, and a piece of the message that it must cause.
struct Case {
  std::string text;
  std::string message;
};

}  // namespace drover::testing
