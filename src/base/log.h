// Lines for the person at the terminal. They go to standard error; standard output is for results.
#pragma once

#include <string_view>

namespace drover {

void log_info(std::string_view message);
void log_note(std::string_view message);     // A setting or file was handled in a way worth knowing.
void log_warning(std::string_view message);  // The run goes on, but probably not as the user wants.
void log_error(std::string_view message);    // The command ends.

// A warning that only this rank knows of, so it is written even where the log is silent.
void log_own_warning(std::string_view message);

// From now on only errors are written. Of a job's ranks, one reports.
void silence_log();
bool log_is_silent();

bool stderr_is_terminal();

}  // namespace drover
