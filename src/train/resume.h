// Finds the checkpoint that a run goes on from, and makes sure that it is the same run.
#pragma once

#include "checkpoint/blueprint.h"
#include "checkpoint/manifest.h"
#include "comm/group.h"
#include "data/training_rows.h"
#include "run/identity.h"

namespace drover {

// The leader looks and checks for all. Unset if the run starts from step 0. Throws InputError if it was told to resume
// and cannot.
std::optional<Checkpoint> find_checkpoint_to_resume(const Config& config, const Group& world);

bool is_in_output_dir(const Checkpoint& checkpoint, const Config& config);

// Takes over what the config leaves unset and the run's numbers depend on. Returns whether an open micro-batch size now
// starts as the checkpoint's, which it does unless the pipeline has changed.
bool adopt_settings(const Checkpoint& checkpoint, Config& config);

// All of it but what a method adds, whose files are opened later.
RunIdentity identify_run(const Blueprint& blueprint, const PreparedData& data, const TrainingRows& rows);

// Throws InputError, naming each part of `identity` that differs from the checkpoint's.
void check_same_run(const Checkpoint& checkpoint, const RunIdentity& identity, const Config& config);

// Logs where the run goes on and each setting that changed. Returns the state to go on with.
RunState announce_resume(const Checkpoint& checkpoint, const RunIdentity& identity, const Config& config);

// Earlier releases read a tokenizer that has no config.json beside it without the base's `model_type`. Their
// checkpoints go on if the data has the same ids, which check_same_run() compares.
void keep_tokenizer_fingerprint(const Checkpoint& checkpoint, const Blueprint& blueprint, RunIdentity& identity);

}  // namespace drover
