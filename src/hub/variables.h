// Environment variables, read as the Python client of the Hub reads them.
#pragma once

#include <cctype>
#include <cstdlib>
#include <string>

#include "base/files.h"

namespace drover::hub {

// The first of the variables that is set and not empty.
inline std::string variable(std::initializer_list<const char*> names, const std::string& otherwise = "") {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != 0) return value;
  }
  return otherwise;
}

inline fs::path path_variable(std::initializer_list<const char*> names, const fs::path& otherwise) {
  return with_home_expanded(variable(names, otherwise.string()));
}

inline bool is_on(const char* name) {
  std::string value = variable({name});
  for (char& c : value) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return value == "1" || value == "true" || value == "yes" || value == "on";
}

inline fs::path home_folder() { return path_variable({"HF_HOME"}, user_cache_dir() / "huggingface"); }

}  // namespace drover::hub
