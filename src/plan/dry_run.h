// Runs a rank's real layers on meta tensors, to learn their memory and FLOPs without data or weights. Blocks that are
// alike run once.
#pragma once

#include <set>

#include "backend/ops/dry_run.h"
#include "model/decoder.h"
#include "params/placement.h"
#include "plan/batch_shapes.h"

namespace drover::plan {

struct UnitBytes {
  int64_t saved = 0;         // What the forward pass keeps for the backward pass, with the unit's input.
  int64_t checkpointed = 0;  // What it keeps for a recompute instead.
  int64_t forward = 0;       // The most that it adds at once, with what it keeps and its output.
  int64_t backward = 0;      // The same for the backward pass; for the head, both passes in one.
};

// Of one micro-batch.
struct ActivationBytes {
  int64_t context = 0;           // Ids, positions and all else that lives as long as the micro-batch.
  int64_t hidden_states = 0;     // The residual stream, or its gradient.
  int64_t scratch = 0;           // What the CPU's kernels keep outside tensors.
  std::vector<UnitBytes> units;  // Only the rank's own are filled in.
};

// Of one pass through one unit.
struct PassEffort {
  ops::Effort compute;
  comm::Traffic tensor, context, experts;
};

struct UnitEffort {
  PassEffort forward, backward;  // The head does both in its backward pass.
  double repeats = 1;            // The head's are of one chunk.
};

class DryRun {
 public:
  // Both keep the references. This is of one rank. Of ranks that split the experts, it must be the first, to which the
  // worst case sends the tokens.
  DryRun(const model::ModelSpec& model, const params::LocalShard& shard, const ops::KernelChoice& kernels, bool trains);
  // This is of the whole model, in training.
  DryRun(const model::ModelSpec& model, const params::ParameterTable& table);

  // `batch` is the whole micro-batch, of which a context-parallel rank has a part.
  ActivationBytes activation_bytes(const BatchShape& batch) const;
  // For each of the rank's units, with tokens spread evenly over the experts.
  std::vector<UnitEffort> effort(const BatchShape& batch) const;
  // What the layers cache for generating `sequences` sequences that have `tokens` tokens in all.
  int64_t cache_bytes(int64_t tokens, int64_t sequences, bool merges_weights) const;

  // Of the matmuls and attention in one micro-batch's forward and backward pass, without any that are recomputed.
  // `shared_tokens` repeat an earlier document's prompt. The weights of `frozen_units` get no gradient.
  // A frozen vision tower does not count.
  double training_flops(std::span<const int32_t> document_starts, int64_t targets, int64_t shared_tokens = 0,
                        const std::set<int64_t>& frozen_units = {}, std::span<const data::Image> images = {}) const;

 private:
  class MetaWeights final : public params::Weights {
   public:
    MetaWeights(const params::ParameterTable& table, at::ScalarType compute_type, bool trains)
        : table_(table), compute_type_(compute_type), trains_(trains) {}

    at::TensorOptions compute_options() const override { return at::TensorOptions(at::kMeta).dtype(compute_type_); }
    at::Tensor stacked_weight(const std::vector<params::ParameterId>& ids) const override;
    at::Tensor stacked_gradient(const std::vector<params::ParameterId>& ids) const override;
    at::Tensor batched(int64_t count, const std::function<at::Tensor(int64_t)>& matrix) const override {
      return matrix(0).expand({count, -1, -1});
    }

    mutable bool is_frozen = false;

   private:
    const params::ParameterTable& table_;
    at::ScalarType compute_type_;
    bool trains_;
  };

  DryRun(const model::ModelSpec& model, const params::ParameterTable& table, const std::vector<int64_t>& units,
         comm::Ranks ranks, const ops::KernelChoice& kernels, bool trains);

  // A micro-batch of that shape, which its context points into.
  struct Documents {
    Documents(const BatchShape& batch, const model::ModelSpec& model, int64_t least_tokens);

    std::vector<int32_t> starts, sequence_ends;
    std::vector<data::Image> images;
  };

  model::ForwardContext make_context(const Documents& documents, const BatchShape& batch) const;
  // The spans must outlive it. `distinct_tokens` is 0 without shared prefixes.
  model::ForwardContext make_context(std::span<const int32_t> document_starts, std::span<const int32_t> sequence_ends,
                                     int64_t distinct_tokens, std::span<const data::Image> images = {}) const;
  void give_input(int64_t unit, const model::ForwardContext& context) const;
  void run_head(const model::ForwardContext& context, int64_t targets, bool with_gradient) const;
  PassEffort take_effort() const;
  UnitBytes unit_bytes(int64_t unit, const model::ForwardContext& context) const;
  UnitBytes head_bytes(const BatchShape& batch, const model::ForwardContext& context) const;

  bool has_head_;
  int64_t first_trained_unit_;
  comm::Ranks ranks_;
  ops::DryRunOperations operations_;
  MetaWeights weights_;
  model::Decoder decoder_;
  std::map<int64_t, std::vector<int64_t>> alike_;  // The rank's units before the head, by the first of their kind.
};

}  // namespace drover::plan
