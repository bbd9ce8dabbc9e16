// The losses over whole replies: DPO, IPO, SimPO, ORPO, KTO, and a reward model's Bradley-Terry loss. Each is TRL's
// with the whole step as one batch.
#pragma once

#include "train/losses/dpo.h"
#include "train/losses/targets.h"

namespace drover::train {

// What the loss must know of a whole step before its first backward pass.
struct PreferenceStep {
  int64_t samples = 0;
  int64_t imitated_targets = 0;  // Those of the chosen documents.
  std::vector<double>
      reference;              // For each document, its log-probability at step 0. Empty if the loss has no use for it.
  std::vector<double> signs;  // KTO: 1 for each desirable document, and -1 for the others.
  double divergence = 0;      // KTO: the estimate of the KL divergence.
  std::vector<double> aot_leads, unpaired_aot_leads;  // As in DpoInputs.
};

// The weight of the language-model loss on the chosen documents, which ORPO, SimPO and DPO's SFT term add.
double imitation_weight(const config::ObjectiveConfig& config);

// A reply is the targets of its document that have weight; for a reward model, one token.
class PreferenceLoss final : public engine::LossFunction {
 public:
  // Keeps references to the first two.
  PreferenceLoss(const config::Config& config, const model::Decoder& decoder, const PreferenceStep& step);

  at::Tensor add_loss(const model::ForwardContext& context, const data::MicroBatch& batch, const at::Tensor& x,
                      bool with_gradient) override;
  // `loss` leaves out `nll_loss`, which is a mean over tokens.
  Means means() const { return means_.over_ranks(); }

 private:
  // All are fp64 [documents].
  struct Replies {
    at::Tensor sums;  // Of their scores.
    at::Tensor lengths;
    at::Tensor reference;
    at::Tensor signs;
    at::Tensor aot_leads, unpaired_aot_leads;
    bool count = false;  // Context-parallel ranks all have the same, and one counts.
  };

  Curve loss_without_reference(const at::Tensor& scores) const;  // As dpo_loss.
  // These return the derivative of the samples' summed loss by `sums`.
  at::Tensor pair_losses(const Replies& replies) const;
  at::Tensor unpaired_losses(const Replies& replies) const;

  const config::Config& config_;
  const model::Decoder& decoder_;
  double samples_;
  double imitation_;  // The weight of one target.
  double divergence_;
  at::Tensor reference_;
  at::Tensor signs_;
  at::Tensor aot_leads_, unpaired_aot_leads_;
  DeviceMeans means_;
};

}  // namespace drover::train
