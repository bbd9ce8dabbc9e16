// Finds the checkpoint that a run goes on from, and makes sure that it is the same run.
#pragma once

#include "checkpoint/loading/model_source.h"
#include "checkpoint/manifest.h"
#include "comm/group.h"
#include "data/training_sequences.h"
#include "train/setup/identity.h"

namespace drover::train {

// The leader looks and checks for all. Unset if the run starts from step 0. Throws InputError if it was told to resume
// and cannot.
std::optional<checkpoint::Checkpoint> find_checkpoint_to_resume(const config::Config& config, const comm::Group& world);

bool is_in_output_dir(const checkpoint::Checkpoint& checkpoint, const config::OutputConfig& config);

// Takes over what the config leaves unset and the run's numbers depend on. Returns whether an open micro-batch size now
// starts as the checkpoint's, which it does unless the pipeline has changed.
bool adopt_settings(const checkpoint::Checkpoint& checkpoint, config::Config& config);

// All of it but what an objective adds, whose files are opened later.
checkpoint::RunIdentity identify_run(const checkpoint::ModelSource& source, const data::PreparedData& data,
                                     const data::TrainingSequences& sequences);

// Throws InputError, naming each part of `identity` that differs from the checkpoint's.
void check_same_run(const checkpoint::Checkpoint& checkpoint, const checkpoint::RunIdentity& identity,
                    const config::Config& config);

// Logs where the run goes on and each setting that changed. Returns the state to go on with.
checkpoint::RunState announce_resume(const checkpoint::Checkpoint& checkpoint, const checkpoint::RunIdentity& identity,
                                     const config::Config& config);

// Earlier releases read a tokenizer that has no config.json beside it without the base's `model_type`. Their
// checkpoints go on if the data has the same ids, which check_same_run() compares.
void keep_tokenizer_fingerprint(const checkpoint::Checkpoint& checkpoint, const checkpoint::ModelSource& source,
                                checkpoint::RunIdentity& identity);

}  // namespace drover::train
