#include "comm/mpi_library.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include "base/error.h"

namespace drover {

void* MpiLibrary::find(const char* name) const {
  static void* const library = ::dlopen(DROVER_MPI_LIBRARY, RTLD_NOW | RTLD_GLOBAL);
  void* const address = library != nullptr ? ::dlsym(library, name) : nullptr;
  if (address != nullptr) return address;
  throw RunError(fmt::format("Open MPI cannot be loaded ({}). Run `make build` again.", ::dlerror()));
}

const MpiLibrary& mpi() {
  static const MpiLibrary library;
  return library;
}

}  // namespace drover
