// DPO, IPO, SimPO, ORPO, KTO and reward models.
#include <fmt/format.h>

#include <numeric>

#include "base/progress.h"
#include "data/documents.h"
#include "train/losses/preference.h"
#include "train/objectives/mismatches.h"
#include "train/objectives/objective.h"
#include "train/objectives/reference_scores.h"

namespace drover::train {
namespace {

// What must be known of the data before the first step.
struct Groundwork {
  ReferenceScores reference;
  std::map<const data::SampleSet*, Mismatches> mismatches;  // With KTO.
};

// Visits the sequences of the run's steps until it has met them all, and of its evaluations.
void for_each_batch(const ObjectiveInputs& inputs,
                    const std::function<void(const data::SampleSet&, std::span<const data::Sequence>)>& visit) {
  if (inputs.sequences != nullptr) {
    const data::BatchPlan& plan = *inputs.sequences->plan();
    std::vector<bool> is_met(plan.sequences().size());
    for (int64_t step = 1, unmet = std::ssize(is_met); step <= plan.steps() && unmet > 0; ++step) {
      const int64_t before = unmet;
      for (const int64_t sequence : plan.sequence_indices_of_step(step)) {
        unmet -= is_met[sequence] ? 0 : 1;
        is_met[sequence] = true;
      }
      if (unmet < before) visit(inputs.run.data.train, plan.sequences_of_step(step));
    }
  }
  const auto round = static_cast<size_t>(inputs.run.source->config().global_batch_size);
  for (const data::EvaluationSet& set : inputs.run.data.evaluation) {
    for (size_t first = 0; first < set.sequences.size(); first += round)
      visit(set.samples, std::span(set.sequences).subspan(first, std::min(round, set.sequences.size() - first)));
  }
}

// The reference takes the memory that the trained model will, and is gone before that is made.
Groundwork lay_groundwork(const ObjectiveInputs& inputs) {
  Groundwork work;
  checkpoint::ModelSource& policy = *inputs.run.source;
  const config::Config& config = policy.config();
  if (!has_reference(config)) return work;
  if (inputs.resumed != nullptr) work.reference.read(inputs.resumed->folder);
  const model::ModelSpec& model = policy.spec();
  const int64_t most_tokens =
      !model.has_learned_positions() ? config.sequence_len : std::min(config.sequence_len, model.max_positions);

  std::optional<checkpoint::ModelSource> base;
  if (inputs.reference != nullptr) base.emplace(*inputs.reference);
  if (base && inputs.run.data.has_images()) base->add_vision_tower();
  std::optional<LoadedModel> reference;
  std::optional<Progress> progress;
  int64_t batches = 0, done = 0;
  for_each_batch(inputs, [&](const data::SampleSet&, std::span<const data::Sequence>) { ++batches; });
  const auto score = [&](const data::SampleSet& samples, std::span<const data::Sequence> sequences) {
    if (work.reference.has_all(samples, sequences)) return;
    if (!reference) {
      reference.emplace(base ? *base : policy, inputs.job, LoadedModel::Use::inference, inputs.fit, nullptr,
                        LoadedModel::Auxiliary{.name = "reference model"}, inputs.features);
      work.reference.expect_from(*reference, config.place_of("base_model"));
      reference->load();
      constexpr double seconds_between_lines = 30;
      progress.emplace("Scoring with the reference", batches, seconds_between_lines, done);
    }
    work.reference.add(*reference, samples, sequences);
  };
  for_each_batch(inputs, [&](const data::SampleSet& samples, std::span<const data::Sequence> sequences) {
    score(samples, sequences);
    if (config.rl == config::RlKind::kto) {
      const data::SequenceSet mismatched =
          work.mismatches.try_emplace(&samples, samples, most_tokens).first->second.of(sequences);
      score(mismatched.samples, mismatched.sequences);
    }
    ++done;
    if (progress) progress->update(done, fmt::format("{}/{} batches", done, batches));
  });
  return work;
}

// ORPO's language-model loss is on the prompt too, whose targets get no weight in the reply.
void target_chosen_prompts(data::MicroBatch& batch) {
  for (int64_t document = 0; document < batch.documents(); document += 2) {
    for (int32_t token = batch.document_starts[document] + 1; token < batch.document_starts[document + 1]; ++token)
      batch.targets[token - 1] = batch.ids[token];
  }
  for (const data::Image& image : batch.images) {
    for (int64_t token = std::max<int64_t>(1, image.tokens.first); token < image.tokens.end(); ++token)
      batch.targets[token - 1] = data::not_trained;
  }
}

// Of the chosen document, with that prompt.
int64_t orpo_targets(const data::Sample& pair) {
  int64_t count = pair.second - 1;
  for (const data::Image& image : data::images_of_document(pair, 0))
    count -= image.tokens.within({1, pair.second - 1}).count;
  return count;
}

class PreferenceLearning final : public Objective {
 public:
  PreferenceLearning(const ObjectiveInputs& inputs, Groundwork work) : Objective(inputs), work_(std::move(work)) {}

  void write_state(const fs::path& folder) const override {
    Objective::write_state(folder);
    if (has_reference(config_) && model_.job().world().leads()) work_.reference.write(folder);
  }

  StepMetrics take_step(int64_t step, const data::StepSequences& sequences, double learning_rate) override {
    Means means;
    PreferenceLoss loss(config_, model_.decoder(), survey(sequences.samples, sequences.sequences, means));
    const auto dropout =
        config_.trl.disable_dropout ? std::nullopt : std::optional(model::DropoutSeed{config_.seed, step});
    return update(step, share(sequences.samples, sequences.sequences), dropout, loss, learning_rate, means);
  }

  Measured measure(const data::SampleSet& samples, std::span<const data::Sequence> sequences) override {
    Measured measured;
    PreferenceLoss loss(config_, model_.decoder(), survey(samples, sequences, measured.means));
    const RankBatches own = share(samples, sequences);
    run_forward(model_, own, loss);
    measured.means.add(loss.means());
    measured.targets = own.targets;
    return measured;
  }

  double loss_of(const Means& means) const override {
    return means["loss"] + imitation_weight(config_) * means["nll_loss"];
  }

  NamedMetrics extra_metrics_of(const Means& means) const override {
    NamedMetrics extra_metrics = means.beside_loss();
    const auto has = [&](const char* name) {
      return std::ranges::count(extra_metrics, name, &NamedMetrics::value_type::first) > 0;
    };
    if (!has("margin") && has("reward_chosen") && has("reward_rejected"))
      extra_metrics.emplace_back("margin", means["reward_chosen"] - means["reward_rejected"]);
    return extra_metrics;
  }

 private:
  RankBatches share(const data::SampleSet& samples, std::span<const data::Sequence> sequences) const {
    return split_among_ranks(model_, samples, sequences, data::Purpose::evaluation, [&](data::MicroBatch& batch) {
      if (config_.reward_model) target_scored_tokens(model_, batch);
      if (config_.rl == config::RlKind::orpo) target_chosen_prompts(batch);
    });
  }

  PreferenceStep survey(const data::SampleSet& samples, std::span<const data::Sequence> sequences, Means& means) {
    PreferenceStep step;
    for (const data::Sequence& sequence : sequences) {
      for (const int64_t index : sequence) {
        const data::Sample sample = samples[index];
        ++step.samples;
        step.imitated_targets +=
            config_.rl == config::RlKind::orpo
                ? orpo_targets(sample)
                : sample.second - std::ranges::count(sample.labels.first(sample.second), data::not_trained);
        if (config_.rl == config::RlKind::kto) step.signs.push_back(sample.is_undesirable ? -1 : 1);
      }
    }
    if (has_reference(config_)) step.reference = work_.reference.of(samples, sequences);
    using enum config::DpoLoss;
    if (config_.has_dpo_loss(aot) || config_.has_dpo_loss(aot_unpaired)) {
      const std::vector<double> policy = score_documents(model_, samples, sequences);
      step.aot_leads = sorted_leads(aot, policy, step.reference);
      step.unpaired_aot_leads = sorted_leads(aot_unpaired, policy, step.reference);
    }
    if (config_.rl != config::RlKind::kto) return step;

    const data::SequenceSet mismatched = work_.mismatches.at(&samples).of(sequences);
    const std::vector<double> now = score_documents(model_, mismatched.samples, mismatched.sequences);
    const std::vector<double> before = work_.reference.of(mismatched.samples, mismatched.sequences);
    const double gain = std::inner_product(now.begin(), now.end(), before.begin(), 0.0, std::plus(), std::minus());
    const auto count = static_cast<double>(step.samples);
    step.divergence = std::max(gain / count, 0.0);
    means.add("kl", step.divergence * count, count);
    return step;
  }

  Groundwork work_;
};

}  // namespace

bool has_reference(const config::ObjectiveConfig& config) {
  return config.rl == config::RlKind::dpo || config.rl == config::RlKind::ipo || config.rl == config::RlKind::kto;
}

std::unique_ptr<Objective> make_preference_learning(const ObjectiveInputs& inputs) {
  return std::make_unique<PreferenceLearning>(inputs, lay_groundwork(inputs));
}

}  // namespace drover::train
