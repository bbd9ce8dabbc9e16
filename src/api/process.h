// What the API and the command line share of the process: its job, and how failures become exit codes.
#pragma once

#include <drover/drover.h>

#include "comm/job.h"

namespace drover::api {

const comm::Job& process_job();
bool is_within_run_program();

// In a catch block: the exception at hand, with its exit code.
Error current_error();

template <typename Work>
std::invoke_result_t<Work> with_public_errors(const Work& work) {
  try {
    return work();
  } catch (const std::exception&) {
    throw current_error();
  }
}

}  // namespace drover::api
