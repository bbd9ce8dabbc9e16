// Pretraining, fine-tuning and process reward models: each trained token has a loss of its own.
#include "train/losses/language_model.h"
#include "train/losses/step_labels.h"
#include "train/objectives/objective.h"

namespace drover::train {
namespace {

// A step's label is for the token that has it, and not for the one before. No document's last token had a target.
void target_labelled_tokens(data::MicroBatch& batch) {
  std::ranges::rotate(batch.targets, batch.targets.end() - 1);
  std::ranges::rotate(batch.weights, batch.weights.end() - 1);
}

class Sft final : public Objective {
 public:
  using Objective::Objective;

  StepMetrics take_step(int64_t step, const data::StepSequences& sequences, double learning_rate) override {
    model_.begin_step(step);
    const RankBatches own = share(sequences.samples, sequences.sequences, data::Purpose::training);
    return with_loss(
        own, [&](auto loss) { return update(step, own, model::DropoutSeed{config_.seed, step}, loss, learning_rate); });
  }

  // Ranks meet after each round, so a pipeline needs several micro-batches in one.
  int64_t sequences_per_round() const override {
    const plan::Choices& choices = model_.choices();
    return choices.micro_batch_size * choices.mesh.data_ranks() * (4 * choices.mesh.size.pipeline - 3);
  }

  Measured measure(const data::SampleSet& samples, std::span<const data::Sequence> sequences) override {
    const RankBatches own = share(samples, sequences, data::Purpose::evaluation);
    return with_loss(own, [&](auto loss) {
      run_forward(model_, own, loss);
      return Measured{loss.means(), own.targets};
    });
  }

 private:
  RankBatches share(const data::SampleSet& samples, std::span<const data::Sequence> sequences,
                    data::Purpose purpose) const {
    return split_among_ranks(model_, samples, sequences, purpose,
                             config_.process_reward_model ? target_labelled_tokens : nullptr);
  }

  template <typename Use>
  std::invoke_result_t<Use, LanguageModelLoss> with_loss(const RankBatches& own, const Use& use) const {
    if (config_.process_reward_model) return use(StepLabelLoss(model_.decoder(), own.weight));
    return use(LanguageModelLoss(config_, model_.decoder(), own.weight));
  }
};

}  // namespace

std::unique_ptr<Objective> make_sft(const ObjectiveInputs& inputs) { return std::make_unique<Sft>(inputs); }

}  // namespace drover::train
