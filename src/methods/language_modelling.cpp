// Pretraining, fine-tuning and process reward models: each trained token has a loss of its own.
#include "methods/method.h"
#include "objectives/language_model.h"
#include "objectives/step_labels.h"

namespace drover {
namespace {

// A step's label is for the token that has it, and not for the one before. No document's last token had a target.
void target_labelled_tokens(MicroBatch& batch) {
  std::ranges::rotate(batch.targets, batch.targets.end() - 1);
  std::ranges::rotate(batch.weights, batch.weights.end() - 1);
}

class LanguageModelling final : public Method {
 public:
  using Method::Method;

  StepMetrics take_step(int64_t step, const StepRows& rows, double rate) override {
    model_.begin_step(step);
    const RankBatches own = share(rows.samples, rows.rows, Purpose::training);
    return with_loss(own, [&](auto loss) { return update(step, own, DropoutSeed{config_.seed, step}, loss, rate); });
  }

  // Ranks meet after each round, so a pipeline needs several micro-batches in one.
  int64_t rows_per_round() const override {
    const Choices& choices = model_.choices();
    return choices.micro_batch_size * choices.mesh.data_ranks() * (4 * choices.mesh.size.pipeline - 3);
  }

  Measured measure(const SampleSet& samples, std::span<const Row> rows) override {
    const RankBatches own = share(samples, rows, Purpose::evaluation);
    return with_loss(own, [&](auto loss) {
      run_forward(model_, own, loss);
      return Measured{loss.means(), own.targets};
    });
  }

 private:
  RankBatches share(const SampleSet& samples, std::span<const Row> rows, Purpose purpose) const {
    return share_rows(model_, samples, rows, purpose, config_.process_reward_model ? target_labelled_tokens : nullptr);
  }

  template <typename Use>
  std::invoke_result_t<Use, LanguageModelLoss> with_loss(const RankBatches& own, const Use& use) const {
    if (config_.process_reward_model) return use(StepLabelLoss(model_.decoder(), own.weight));
    return use(LanguageModelLoss(config_, model_.decoder(), own.weight));
  }
};

}  // namespace

std::unique_ptr<Method> make_language_modelling(const MethodInputs& inputs) {
  return std::make_unique<LanguageModelling>(inputs);
}

}  // namespace drover
