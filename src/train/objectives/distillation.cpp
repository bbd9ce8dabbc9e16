// Distillation: the student learns a teacher's distributions, on the data's text or on its own samples.
#include "train/losses/distillation.h"

#include <cmath>

#include "train/objectives/objective.h"
#include "train/setup/identity.h"

namespace drover::train {
namespace {

// Each sample up to its last run of trained tokens, and at least its first token.
data::SequenceSet prompts_of(const data::StepSequences& texts, const data::Tokenizer& tokenizer) {
  data::SequenceSet prompts;
  for (const data::Sequence& sequence : texts.sequences) {
    const data::Sample text = texts.samples[sequence.front()];
    size_t end = text.labels.size();
    while (end > 1 && text.labels[end - 1] == data::not_trained) --end;
    while (end > 1 && text.labels[end - 1] != data::not_trained) --end;
    const auto ids = text.ids.first(end);
    prompts.sequences.push_back({prompts.samples.size()});
    prompts.samples.add({.ids = ids,
                         .labels = std::vector(end, data::not_trained),
                         .place = text.place,
                         .record = json_line({{"prompt", tokenizer.decode(ids, false)}})});
  }
  return prompts;
}

checkpoint::ModelSource& teacher_of(PreparedRun& run) {
  return *std::ranges::find(run.auxiliary_models, ModelRole::teacher, &AuxiliaryModel::role)->source;
}

class Distillation final : public Objective {
 public:
  explicit Distillation(const ObjectiveInputs& inputs)
      : Objective(inputs),
        teacher_(teacher_of(inputs.run), inputs.job, LoadedModel::Use::inference, inputs.fit, nullptr,
                 {.main = &model_, .name = "teacher"}) {}

  void identify(checkpoint::RunIdentity& identity) const override {
    Objective::identify(identity);
    identity.parts[teacher_part] = teacher_.initial_weights().fingerprint(false);
  }

  void load() override {
    Objective::load();
    teacher_.load();
  }

  StepMetrics take_step(int64_t step, const data::StepSequences& sequences, double learning_rate) override {
    model_.begin_step(step);
    if (!is_on_policy(step)) return learn(step, sequences.samples, sequences.sequences, learning_rate, {});
    const data::SequenceSet cut =
        has_only_prompts() ? data::SequenceSet() : prompts_of(sequences, model_.source().codec()->tokenizer);
    const Rollout rollout = has_only_prompts()
                                ? sample_rollout(model_, nullptr, sequences.samples, sequences.sequences, 1, step)
                                : sample_rollout(model_, nullptr, cut.samples, cut.sequences, 1, step);
    StepMetrics metrics =
        learn(step, rollout.sequences.samples, rollout.sequences.sequences, learning_rate, rollout.means(config_.trl));
    metrics.completions = rollout.lines(config_.trl, step);
    return metrics;
  }

  Measured measure(const data::SampleSet& samples, std::span<const data::Sequence> sequences) override {
    if (!has_only_prompts()) return compare(samples, sequences);
    const Rollout rollout = sample_rollout(model_, nullptr, samples, sequences, 1, std::nullopt);
    Measured measured = compare(rollout.sequences.samples, rollout.sequences.sequences);
    measured.means.add(rollout.means(config_.trl));
    return measured;
  }

 private:
  bool has_only_prompts() const { return config_.data_kind() == config::DataKind::prompts; }

  // Such steps are evenly spread.
  bool is_on_policy(int64_t step) const {
    const auto so_far = [&](int64_t steps) {
      return std::floor(static_cast<double>(steps) * config_.kd_on_policy + 1e-9);
    };
    return so_far(step) > so_far(step - 1);
  }

  // Runs the teacher, and then `use(loss)` while its head is at hand.
  template <typename Use>
  auto with_loss(const RankBatches& own, double cross_entropy_weight, const Use& use) const {
    TeacherStates states(teacher_.decoder());
    run_forward(teacher_, own, states);
    const bool fetches =
        model_.choices().fetches_weights() && teacher_.shard().runs(teacher_.shard().table.head_unit());
    if (fetches) teacher_.engine().move_head_weights(params::Move::fetch);
    DistillationLoss loss(config_, model_.decoder(), states, own.weight, cross_entropy_weight);
    auto result = use(loss);
    if (fetches) teacher_.engine().move_head_weights(params::Move::release);
    return result;
  }

  StepMetrics learn(int64_t step, const data::SampleSet& samples, std::span<const data::Sequence> sequences,
                    double learning_rate, const Means& means) {
    const RankBatches own = split_among_ranks(model_, samples, sequences, data::Purpose::training);
    return with_loss(own, is_on_policy(step) ? 0 : config_.kd_ce_alpha, [&](DistillationLoss& loss) {
      return update(step, own, model::DropoutSeed{config_.seed, step}, loss, learning_rate, means);
    });
  }

  Measured compare(const data::SampleSet& samples, std::span<const data::Sequence> sequences) const {
    const RankBatches own = split_among_ranks(model_, samples, sequences, data::Purpose::evaluation);
    return with_loss(own, config_.kd_ce_alpha, [&](DistillationLoss& loss) {
      run_forward(model_, own, loss);
      return Measured{loss.means(), own.targets};
    });
  }

  LoadedModel teacher_;
};

}  // namespace

std::unique_ptr<Objective> make_distillation(const ObjectiveInputs& inputs) {
  return std::make_unique<Distillation>(inputs);
}

}  // namespace drover::train
