// DPO, IPO, SimPO, ORPO, KTO and reward models.
#include <fmt/format.h>

#include <numeric>

#include "base/progress.h"
#include "methods/method.h"
#include "methods/mismatches.h"
#include "methods/reference_scores.h"
#include "objectives/preference.h"

namespace drover {
namespace {

// What must be known of the data before the first step.
struct Groundwork {
  ReferenceScores reference;
  std::map<const SampleSet*, Mismatches> mismatches;  // With KTO.
};

// Visits the rows of the run's steps until it has met them all, and of its evaluations.
void for_each_batch(const MethodInputs& inputs,
                    const std::function<void(const SampleSet&, std::span<const Row>)>& visit) {
  if (inputs.rows != nullptr) {
    const BatchPlan& plan = *inputs.rows->plan();
    std::vector<bool> is_met(plan.rows().size());
    for (int64_t step = 1, unmet = std::ssize(is_met); step <= plan.steps() && unmet > 0; ++step) {
      const int64_t before = unmet;
      for (const int64_t row : plan.row_indices_of_step(step)) {
        unmet -= is_met[row] ? 0 : 1;
        is_met[row] = true;
      }
      if (unmet < before) visit(inputs.run.data.train, plan.rows_of_step(step));
    }
  }
  const auto round = static_cast<size_t>(inputs.run.blueprint->config().global_batch_size);
  for (const EvaluationSet& set : inputs.run.data.evaluation) {
    for (size_t first = 0; first < set.rows.size(); first += round)
      visit(set.samples, std::span(set.rows).subspan(first, std::min(round, set.rows.size() - first)));
  }
}

// The reference takes the memory that the trained model will, and is gone before that is made.
Groundwork lay_groundwork(const MethodInputs& inputs) {
  Groundwork work;
  Blueprint& policy = *inputs.run.blueprint;
  const Config& config = policy.config();
  if (!has_reference(config)) return work;
  if (inputs.resumed != nullptr) work.reference.read(inputs.resumed->folder);
  const ModelDescription& model = policy.description();
  const int64_t most_tokens = model.rotary ? config.sequence_len : std::min(config.sequence_len, model.max_positions);

  std::optional<Blueprint> base;
  if (inputs.reference != nullptr) base.emplace(*inputs.reference);
  std::optional<LoadedModel> reference;
  std::optional<Progress> progress;
  int64_t batches = 0, done = 0;
  for_each_batch(inputs, [&](const SampleSet&, std::span<const Row>) { ++batches; });
  const auto score = [&](const SampleSet& samples, std::span<const Row> rows) {
    if (work.reference.has_all(samples, rows)) return;
    if (!reference) {
      reference.emplace(base ? *base : policy, inputs.job, LoadedModel::Use::inference, inputs.fit, nullptr,
                        LoadedModel::Company{.name = "reference model"});
      work.reference.expect_from(*reference, config.place_of("base_model"));
      reference->load();
      constexpr double seconds_between_lines = 30;
      progress.emplace("Scoring with the reference", batches, seconds_between_lines, done);
    }
    work.reference.add(*reference, samples, rows);
  };
  for_each_batch(inputs, [&](const SampleSet& samples, std::span<const Row> rows) {
    score(samples, rows);
    if (config.rl == RlKind::kto) {
      const RowSet mismatched = work.mismatches.try_emplace(&samples, samples, most_tokens).first->second.of(rows);
      score(mismatched.samples, mismatched.rows);
    }
    ++done;
    if (progress) progress->update(done, fmt::format("{}/{} batches", done, batches));
  });
  return work;
}

// ORPO's language-model loss is on the prompt too, whose targets get no weight in the reply.
void target_chosen_prompts(MicroBatch& batch) {
  for (int64_t document = 0; document < batch.documents(); document += 2) {
    for (int32_t token = batch.document_starts[document] + 1; token < batch.document_starts[document + 1]; ++token)
      batch.targets[token - 1] = batch.ids[token];
  }
}

class PreferenceLearning final : public Method {
 public:
  PreferenceLearning(const MethodInputs& inputs, Groundwork work) : Method(inputs), work_(std::move(work)) {}

  void write_state(const fs::path& folder) const override {
    Method::write_state(folder);
    if (has_reference(config_) && model_.job().world().leads()) work_.reference.write(folder);
  }

  StepMetrics take_step(int64_t step, const StepRows& rows, double rate) override {
    Means means;
    PreferenceLoss loss(config_, model_.decoder(), survey(rows.samples, rows.rows, means));
    const auto dropout = config_.trl.disable_dropout ? std::nullopt : std::optional(DropoutSeed{config_.seed, step});
    return update(step, share(rows.samples, rows.rows), dropout, loss, rate, means);
  }

  Measured measure(const SampleSet& samples, std::span<const Row> rows) override {
    Measured measured;
    PreferenceLoss loss(config_, model_.decoder(), survey(samples, rows, measured.means));
    const RankBatches own = share(samples, rows);
    run_forward(model_, own, loss);
    measured.means.add(loss.means());
    measured.targets = own.targets;
    return measured;
  }

  double loss_of(const Means& means) const override {
    return means["loss"] + imitation_weight(config_) * means["nll_loss"];
  }

  Figures figures_of(const Means& means) const override {
    Figures figures = means.beside_loss();
    const auto has = [&](const char* name) {
      return std::ranges::count(figures, name, &Figures::value_type::first) > 0;
    };
    if (!has("margin") && has("reward_chosen") && has("reward_rejected"))
      figures.emplace_back("margin", means["reward_chosen"] - means["reward_rejected"]);
    return figures;
  }

 private:
  RankBatches share(const SampleSet& samples, std::span<const Row> rows) const {
    return share_rows(model_, samples, rows, Purpose::evaluation, [&](MicroBatch& batch) {
      if (config_.reward_model) target_scored_tokens(model_, batch);
      if (config_.rl == RlKind::orpo) target_chosen_prompts(batch);
    });
  }

  PreferenceStep survey(const SampleSet& samples, std::span<const Row> rows, Means& means) {
    PreferenceStep step;
    for (const Row& row : rows) {
      for (const int64_t index : row) {
        const Sample sample = samples[index];
        ++step.samples;
        step.imitated_targets +=
            sample.second -
            (config_.rl == RlKind::orpo ? 1 : std::ranges::count(sample.labels.first(sample.second), not_trained));
        if (config_.rl == RlKind::kto) step.signs.push_back(sample.is_undesirable ? -1 : 1);
      }
    }
    if (has_reference(config_)) step.reference = work_.reference.of(samples, rows);
    if (config_.rl != RlKind::kto) return step;

    const RowSet mismatched = work_.mismatches.at(&samples).of(rows);
    const std::vector<double> now = score_documents(model_, mismatched.samples, mismatched.rows);
    const std::vector<double> before = work_.reference.of(mismatched.samples, mismatched.rows);
    const double gain = std::inner_product(now.begin(), now.end(), before.begin(), 0.0, std::plus(), std::minus());
    const auto count = static_cast<double>(step.samples);
    step.divergence = std::max(gain / count, 0.0);
    means.add("kl", step.divergence * count, count);
    return step;
  }

  Groundwork work_;
};

}  // namespace

bool has_reference(const Config& config) {
  return config.rl == RlKind::dpo || config.rl == RlKind::ipo || config.rl == RlKind::kto;
}

std::unique_ptr<Method> make_preference_learning(const MethodInputs& inputs) {
  return std::make_unique<PreferenceLearning>(inputs, lay_groundwork(inputs));
}

}  // namespace drover
