#include "comm/mpi_library.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include "base/error.h"
#include "base/own_files.h"

namespace drover::comm {

void* MpiLibrary::find(const char* name) const {
  static void* const library = ::dlopen(
      package_prefix() ? (*package_prefix() / "lib/libmpi.so.40").c_str() : DROVER_MPI_LIBRARY, RTLD_NOW | RTLD_GLOBAL);
  void* const address = library != nullptr ? ::dlsym(library, name) : nullptr;
  if (address != nullptr) return address;
  throw RunError(fmt::format("Open MPI cannot be loaded ({}). Build or install Drover again.", ::dlerror()));
}

const MpiLibrary& mpi() {
  static const MpiLibrary library;
  return library;
}

}  // namespace drover::comm
