// Gets a run's images to its vision tower in time, and keeps a frozen tower's results.
#pragma once

#include "data/images/feature_cache.h"
#include "data/training_sequences.h"
#include "train/setup/data_checks.h"
#include "train/step/loaded_model.h"

namespace drover::train {

// The most that decoding takes on a rank that expects so many patches at once.
int64_t image_loader_bytes(const PreparedRun& run, double patches);

// Null unless the run has a frozen tower. It leaves `reserved_bytes` of the disk alone. With `visits_twice`, the
// objective reads each sample more than once in an epoch. All ranks call it.
std::unique_ptr<data::FeatureCache> make_feature_cache(const PreparedRun& run, const data::TrainingSequences& sequences,
                                                       bool visits_twice, const comm::Group& world,
                                                       int64_t reserved_bytes);

// Before `step`: has the images of the next one decoded. Throws StepFailure if a file of this one is gone. All ranks
// call it.
void look_ahead_at_images(const LoadedModel& model, const data::SampleSet& samples, const data::BatchPlan& plan,
                          int64_t step);

}  // namespace drover::train
