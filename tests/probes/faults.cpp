// Preloaded into a program, this brings a fault on one of the calls that make up a save.
// FAULT="CALL ACTION" counts them from 1: the first write to a tensor file, and each sync, rename and removal. A name
// in place of the number is the first call of that name. The action is `full`, which fails the call as a full disk
// does, `slow`, or the numbers of signals to raise before it. Each call is printed, so that a test can tell which it
// hit and when none is left.
#include <dlfcn.h>
#include <sys/types.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <thread>

extern "C" int raise(int);

namespace {

bool fails(const char* call) {
  static int calls = 0;
  const char* setting = std::getenv("FAULT");
  std::istringstream fault(setting != nullptr ? setting : "");
  std::fprintf(stderr, "call %d: %s\n", ++calls, call);
  static bool is_spent = false;
  if (std::string chosen; is_spent || !(fault >> chosen) || (chosen != call && chosen != std::to_string(calls)))
    return false;
  is_spent = true;
  if (fault.str().ends_with("slow")) std::this_thread::sleep_for(std::chrono::seconds(5));
  if (fault.str().ends_with("full")) {
    errno = ENOSPC;
    return true;
  }
  for (int signal = 0; fault >> signal;) raise(signal);
  return false;
}

template <typename Result = int, typename... Arguments>
Result pass_on(const char* call, Arguments... arguments) {
  return reinterpret_cast<Result (*)(Arguments...)>(dlsym(RTLD_NEXT, call))(arguments...);
}

}  // namespace

extern "C" {

ssize_t pwrite(int file, const void* data, size_t size, off_t offset) {
  return offset == 0 && fails("pwrite") ? -1 : pass_on<ssize_t>("pwrite", file, data, size, offset);
}

int fsync(int file) { return fails("fsync") ? -1 : pass_on("fsync", file); }

int rename(const char* from, const char* to) noexcept { return fails("rename") ? -1 : pass_on("rename", from, to); }

int unlinkat(int folder, const char* name, int flags) noexcept {
  return fails("unlinkat") ? -1 : pass_on("unlinkat", folder, name, flags);
}

}  // extern "C"
