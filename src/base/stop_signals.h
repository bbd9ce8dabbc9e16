// SIGTERM, SIGINT, SIGHUP and SIGUSR1 ask a run to stop. Signals belong to the process, and so does this state.
#pragma once

#include <csignal>
#include <map>
#include <vector>

namespace drover {

// Without SIGHUP where that is ignored, as under nohup.
std::vector<int> stop_signals();

// Where one of them ends the process, the file is removed first. `path` must stay valid until it is spared.
void remove_on_stop(const char* path);
void spare_on_stop(const char* path);
// Lets those that would kill the process remove such files, and then kill it.
void tidy_on_stop_signals();

// From here on they end the process at once, with exit code 128 + the signal. A closed pipe no longer kills it.
void handle_stop_signals();

// From here on they are only remembered. A process that runs `alone`, and not as a rank, also answers the first with a
// line on standard error, and still ends at once on a second SIGINT.
void defer_stop_signals(bool alone);

// That line. Safe in a signal handler.
void announce_stop(int signal);

int pending_stop_signal();  // The first that came, or 0.

// Puts back, when it ends, the handlers that were there when it began, and forgets any signal.
class SavedSignalHandlers {
 public:
  SavedSignalHandlers();
  SavedSignalHandlers(const SavedSignalHandlers&) = delete;
  SavedSignalHandlers& operator=(const SavedSignalHandlers&) = delete;
  ~SavedSignalHandlers();

 private:
  std::map<int, struct sigaction> saved_;
};

}  // namespace drover
