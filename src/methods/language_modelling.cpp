// Pretraining and fine-tuning.
#include "methods/method.h"
#include "objectives/language_model.h"

namespace drover {
namespace {

class LanguageModelling final : public Method {
 public:
  using Method::Method;

  StepMetrics take_step(int64_t step, const StepRows& rows, double rate) override {
    const RankBatches own = share_rows(model_, rows.samples, rows.rows, Purpose::training);
    LanguageModelLoss loss(config_, model_.decoder(), own.weight);
    return update(step, own, DropoutSeed{config_.seed, step}, loss, rate);
  }

  // Ranks meet after each round, so a pipeline needs several micro-batches in one.
  int64_t rows_per_round() const override {
    const Choices& choices = model_.choices();
    return choices.micro_batch_size * choices.mesh.data_ranks() * (4 * choices.mesh.size.pipeline - 3);
  }

  Measured measure(const SampleSet& samples, std::span<const Row> rows) override {
    const RankBatches own = share_rows(model_, samples, rows, Purpose::evaluation);
    LanguageModelLoss loss(config_, model_.decoder(), own.weight);
    run_forward(model_, own, loss);
    return {loss.means(), own.targets};
  }
};

}  // namespace

std::unique_ptr<Method> make_language_modelling(const MethodInputs& inputs) {
  return std::make_unique<LanguageModelling>(inputs);
}

}  // namespace drover
