#include "report/memory.h"

#include <sys/resource.h>

#include <fstream>
#include <string>

namespace drover {

int64_t peak_memory_bytes() {
  // On Linux, getrusage would also count the program that started this one.
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (int64_t kibibytes = 0; word == "VmHWM:" && status >> kibibytes) return kibibytes * 1024;
  }
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
#ifdef __APPLE__
  return usage.ru_maxrss;
#else
  return usage.ru_maxrss * 1024;
#endif
}

}  // namespace drover
