// What the ranks of a job settle and check among themselves before they load a model.
#pragma once

#include "comm/job.h"
#include "config/config.h"

namespace drover::train {

// If the config takes GPUs, has each rank use one of its own.
void share_out_gpus(const comm::Job& job, const config::Config& config);

// Refuses ranks whose configs differ. Then shares out the GPUs and cores, settles the precision, and sizes a step for
// the ranks.
void settle_config(const comm::Job& job, config::Config& config);

// Throws InputError naming the first rank whose `fingerprint` of `what` is not rank 0's.
void require_same(const comm::Job& job, const std::string& fingerprint, std::string_view what);

// Throws InputError unless every rank sees the `output_dir` that rank 0 has made.
void require_shared_output_dir(const comm::Job& job, const config::Config& config);

}  // namespace drover::train
