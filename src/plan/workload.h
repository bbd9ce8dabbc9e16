// What a plan is made from: the work, the machine, and the choices that change speed and memory but not the sequences
// of a step.
#pragma once

#include <optional>

#include "backend/machine.h"
#include "config/config.h"
#include "engine/transfers.h"
#include "model/spec.h"
#include "plan/batch_shapes.h"

namespace drover::plan {

struct PlannedModel {
  std::string name;
  model::ModelSpec model;
  params::ParameterTable table;
  params::RuleMatches rules;
  bool is_trained = false;
  std::optional<size_t>
      weight_owner;  // Of its shared parameters: 0 is the main model, and the auxiliary models follow.
  bool is_teacher = false;
  BatchShapes shapes;  // Set if it reads other tokens than the main model.
};

// Prompts that are answered outside rollouts: for `eval_metrics`, or from a file.
struct Answering {
  int64_t prompts = 0;
  int64_t longest_prompt = 0;
  int64_t new_tokens = 0;
};

struct Workload {
  config::Config config;
  model::ModelSpec model;
  params::ParameterTable table;
  params::RuleMatches rules;
  BatchShapes training;    // Empty for a run that only evaluates.
  BatchShapes evaluation;  // Empty without evaluation data.
  int64_t data_bytes = 0;  // The samples and the tokenizer.
  // Further models. They have the main one's layout and micro-batches, and no two work at the same time.
  std::vector<PlannedModel> auxiliary_models;
  int64_t longest_prompt = 0;  // With rollouts.
  std::optional<Answering> answering;

  std::optional<MeanSequence> mean;  // Unset if the data is not known.

  MeanSequence mean_sequence() const { return mean ? *mean : MeanSequence::of(main_shapes().begin()->second); }
  bool trains() const { return !training.empty(); }
  const BatchShapes& main_shapes() const { return trains() ? training : evaluation; }
};

struct Choices {
  int64_t micro_batch_size = 1;
  int64_t recomputed_blocks = 0;  // At most, of each pipeline stage.
  bool offload_optimizer = false;
  bool offload_activations = false;
  bool offload_params = false;
  comm::Mesh mesh;
  int64_t rollout_batch_size = 1;  // The completions that a rank generates at once.
  bool merges_lora = false;        // For generation, into a copy of the weights.
  int64_t answer_batch_size = 1;   // As `rollout_batch_size`, for Workload::answering.

  bool offloads() const { return offload_optimizer || offload_activations || offload_params; }
  bool fetches_weights() const { return offload_params || mesh.shards_weights(); }
  engine::Offloading offloading() const { return {offload_params, offload_activations}; }
  // Of each data-parallel rank.
  int64_t micro_batches(int64_t sequences) const {
    return divide_rounding_up(sequences, micro_batch_size * mesh.data_ranks());
  }
};

}  // namespace drover::plan
