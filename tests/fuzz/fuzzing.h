// Shared by the fuzzers. InputError is the one right answer to bad input: any other exception ends the run.
#pragma once

#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/files.h"
#include "base/log.h"

namespace drover::fuzzing {

// Each fuzzer defines this.
void try_input(std::string_view input);

inline void require(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "broken promise: %s\n", promise);
  std::abort();
}

// Lets the input go on to its next use after a refusal.
template <typename Action>
bool is_accepted(const Action& action) {
  try {
    action();
    return true;
  } catch (const InputError&) {
    return false;
  }
}

// An input holds several files or texts, with a line of ==== between two. Those that it lacks are empty.
template <size_t count>
std::array<std::string_view, count> parts_of(std::string_view input) {
  constexpr std::string_view separator = "\n====\n";
  std::array<std::string_view, count> parts;
  for (std::string_view& part : parts) {
    part = input.substr(0, input.find(separator));
    input.remove_prefix(std::min(input.size(), part.size() + separator.size()));
  }
  return parts;
}

// A temporary folder for an input's files. Unlike write_file, it does not wait for the disk.
class Folder {
 public:
  Folder() {
    std::string pattern = (fs::temp_directory_path() / "drover-fuzz-XXXXXX").string();
    require(::mkdtemp(pattern.data()) != nullptr, "a temporary folder can be made");
    path_ = pattern;
  }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  const fs::path& path() const { return path_; }

  // Empty content leaves no file.
  void set(const char* name, std::string_view content) const {
    fs::remove(path_ / name);
    if (content.empty()) return;
    std::ofstream file(path_ / name, std::ios::binary);
    require((file << content).flush().good(), "a temporary file can be written");
  }

 private:
  fs::path path_;
};

}  // namespace drover::fuzzing

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  drover::silence_log();
  drover::fuzzing::is_accepted([&] { drover::fuzzing::try_input({reinterpret_cast<const char*>(data), size}); });
  return 0;
}
