#include "base/own_files.h"

#include <dlfcn.h>
#include <link.h>

namespace drover {
namespace {

// Of the program, or of the shared library, that holds this code.
fs::path own_folder() {
  Dl_info info{};
  link_map* object = nullptr;
  ::dladdr1(reinterpret_cast<void*>(&own_folder), &info, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP);
  const bool is_library = object != nullptr && *object->l_name != 0;
  return fs::weakly_canonical(is_library ? object->l_name : "/proc/self/exe").parent_path();
}

}  // namespace

fs::path own_file(std::string_view name) {
  std::error_code absent;
  const fs::path folder = own_folder();
  return fs::exists(folder / name, absent) ? folder / name : folder.parent_path() / "lib/drover" / name;
}

std::optional<fs::path> package_prefix() {
  std::error_code absent;
  return fs::exists(own_file("packaged"), absent) ? std::optional(own_folder().parent_path()) : std::nullopt;
}

bool is_from_wheel() {
  std::error_code absent;
  return package_prefix() && fs::exists(*package_prefix() / "torch.json", absent);
}

}  // namespace drover
