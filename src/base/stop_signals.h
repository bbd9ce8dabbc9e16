// SIGTERM, SIGINT, SIGHUP and SIGUSR1 ask a run to stop. Signals belong to the process, and so does this state.
#pragma once

namespace drover {

// From here on they end the process at once, with exit code 128 + the signal. A closed pipe no longer kills it.
void handle_stop_signals();

// From here on they are only remembered. A process that runs `alone`, and not as a rank, also answers the first with a
// line on standard error, and still ends at once on a second SIGINT.
void defer_stop_signals(bool alone);

// That line. Safe in a signal handler.
void announce_stop(int signal);

int pending_stop_signal();  // The first that came, or 0.

}  // namespace drover
