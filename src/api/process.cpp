#include "api/process.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/error.h"
#include "base/log.h"

namespace drover::api {
namespace {

constexpr int run_failed = 1;
constexpr int bad_input = 2;
constexpr int no_room = 3;
constexpr int stopped_by_signal = 128;

// Never destroyed, since its session's thread outlives main().
comm::Job& own_job() {
  static auto* const job = new comm::Job;
  return *job;
}

bool has_program = false;

// A file that is opened later would take a closed descriptor's number, and the log would be written into it. Each is
// opened against its direction, so that using it fails as before.
[[gnu::constructor]] void occupy_closed_standard_descriptors() {
  for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(descriptor, F_GETFD) < 0) ::open("/dev/null", descriptor == STDIN_FILENO ? O_WRONLY : O_RDONLY);
  }
}

}  // namespace

std::string version() { return DROVER_VERSION; }

const comm::Job& process_job() { return own_job(); }

bool is_within_run_program() { return has_program; }

int64_t rank() { return own_job().world().rank(); }

Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const InputError& error) {
    return {bad_input, error.what()};
  } catch (const NoRoomError& error) {
    return {no_room, error.what()};
  } catch (const StoppedBySignal& stop) {
    return {stopped_by_signal + stop.signal(), stop.what()};
  } catch (const comm::AnotherRankEnded& error) {
    return {comm::Session::gave_up, error.what()};
  } catch (const c10::OutOfMemoryError& error) {
    return {run_failed, error.what_without_backtrace()};
  } catch (const std::bad_alloc&) {
    return {run_failed, "Out of memory. Free some, or set a lower `memory_limit`."};
  } catch (const std::exception& error) {
    return {run_failed, error.what()};
  }
}

void join_job(double timeout_seconds) {
  if (!has_program) throw Error(run_failed, "join_job() must be called within run_program().");
  const comm::LaunchEnvironment launch = comm::read_launch_environment();
  if (launch.can_join() && own_job().world().size() == 1)
    with_public_errors([&] { own_job().join(launch, timeout_seconds); });
}

int run_program(const std::function<int()>& program) {
  has_program = true;
  int code = 0;
  std::string message;
  try {
    code = with_public_errors(program);
  } catch (const Error& error) {
    code = error.exit_code();
    message = error.what();
  }
  return own_job().finish(code, [&](const std::string& who) {
    if (!message.empty()) (code > stopped_by_signal ? log_info : log_error)(who + message);
  });
}

}  // namespace drover::api
