#include "train/report/memory.h"

#include <sys/resource.h>

#include "base/free_memory.h"

namespace drover::train {

int64_t peak_memory_bytes() {
  // getrusage also counts the program that started this one, so it serves only where /proc is absent.
  if (const std::optional<int64_t> peak = process_bytes("VmHWM")) return *peak;
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * 1024;
}

}  // namespace drover::train
