// The divergence from a teacher's next-token distributions. The teacher runs first, and leaves only the input of its
// head. Both models' logits are then made a chunk at a time.
#pragma once

#include <map>

#include "train/losses/targets.h"

namespace drover::train {

// Keeps the head's input for this rank's targets of each micro-batch.
class TeacherStates final : public engine::LossFunction {
 public:
  explicit TeacherStates(const model::Decoder& teacher) : teacher_(teacher) {}

  at::Tensor add_loss(const model::ForwardContext& context, const data::MicroBatch& batch, const at::Tensor& x,
                      bool with_gradient) override;

  at::Tensor take(const data::MicroBatch& batch) { return std::move(states_.extract(&batch).mapped()); }
  // This rank's fp32 columns. The head's weights must be at hand.
  at::Tensor logits(const at::Tensor& states) const {
    return teacher_.head().own_logits(teacher_.empty_context(), states);
  }

 private:
  const model::Decoder& teacher_;
  std::map<const data::MicroBatch*, at::Tensor> states_;
};

class DistillationLoss final : public engine::LossFunction {
 public:
  // `total_weight` is as for LanguageModelLoss. `teacher` has run on the same micro-batches. Keeps the references.
  DistillationLoss(const config::ObjectiveConfig& config, const model::Decoder& student, TeacherStates& teacher,
                   double total_weight, double cross_entropy_weight);

  at::Tensor add_loss(const model::ForwardContext& context, const data::MicroBatch& batch, const at::Tensor& x,
                      bool with_gradient) override;
  Means means() const { return means_.over_ranks(); }

 private:
  // Each has a row for each of some targets.
  struct Block {
    at::Tensor logits, teacher_logits;
    at::Tensor tokens, weights;
  };

  // As a model::LogitLoss.
  at::Tensor losses_of(const model::ForwardContext& context, const Block& block, bool with_gradient) const;

  const config::ObjectiveConfig& config_;
  const model::Decoder& student_;
  TeacherStates& teacher_;
  double total_weight_;
  double cross_entropy_weight_;
  DeviceMeans means_;
};

}  // namespace drover::train
