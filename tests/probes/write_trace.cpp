// Preloaded into a program, this adds a line to the file WRITE_TRACE for each pwrite: the process, the bytes written,
// the bytes locked, and the path. With LOSE_WRITES, a write past a file's start is lost in silence.
#include <dlfcn.h>
#include <linux/fcntl.h>
#include <sys/types.h>

#include <cstdarg>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>

namespace {

thread_local std::map<int, flock> locks;

}  // namespace

extern "C" {

int fcntl(int file, int command, ...) {
  va_list arguments;
  va_start(arguments, command);
  void* argument = va_arg(arguments, void*);
  va_end(arguments);
  const int result = reinterpret_cast<int (*)(int, int, ...)>(dlsym(RTLD_NEXT, "fcntl"))(file, command, argument);
  if (command == F_SETLKW && result == 0) locks[file] = *static_cast<flock*>(argument);
  return result;
}

ssize_t pwrite(int file, const void* data, size_t size, off_t offset) {
  const flock held = locks[file].l_type == F_WRLCK ? locks[file] : flock{};
  std::ofstream(std::getenv("WRITE_TRACE"), std::ios::app)
      << std::filesystem::read_symlink("/proc/self").string() << ' ' << offset << ' ' << offset + size << ' '
      << held.l_start << ' ' << held.l_start + held.l_len << ' '
      << std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(file)).string() << '\n';
  if (offset > 0 && std::getenv("LOSE_WRITES") != nullptr) return static_cast<ssize_t>(size);
  return reinterpret_cast<decltype(&pwrite)>(dlsym(RTLD_NEXT, "pwrite"))(file, data, size, offset);
}

}  // extern "C"
