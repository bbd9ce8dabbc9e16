// PPO: a value model, which learns beside the policy, says what each token could be expected to earn.
#include <cmath>

#include "train/losses/advantages.h"
#include "train/losses/language_model.h"
#include "train/losses/policy.h"
#include "train/objectives/rollout_learning.h"
#include "train/setup/identity.h"

namespace drover::train {
namespace {

// Each has an element for every completion token.
struct Experience {
  std::vector<float> sampled;  // Log-probabilities.
  std::vector<float> values;
  std::vector<float> advantages;
  std::vector<float> returns;
};

// A schedule sums gradients over ranks at its end, so the micro-batches of both losses must be in one.
class OneThenAnother final : public engine::LossFunction {
 public:
  OneThenAnother(engine::LossFunction& first, const data::MicroBatch* from, engine::LossFunction& second)
      : first_(first), from_(from), second_(second) {}

  at::Tensor add_loss(const model::ForwardContext& context, const data::MicroBatch& batch, const at::Tensor& x,
                      bool with_gradient) override {
    return (&batch < from_ ? first_ : second_).add_loss(context, batch, x, with_gradient);
  }

 private:
  engine::LossFunction& first_;
  const data::MicroBatch* from_;
  engine::LossFunction& second_;
};

class Ppo final : public RolloutLearning {
 public:
  explicit Ppo(const ObjectiveInputs& inputs) : RolloutLearning(inputs), mixed_in_(inputs.run.mixed_in) {
    if (!trained_.empty()) value_ = trained_.begin()->second;
    if (value_ != nullptr) value_learner_.emplace(*value_);
    if (!mixed_in_) return;
    config::Config config = mixed_in_->config;
    config.max_steps = inputs.sequences->steps() * updates_per_step();
    mixed_in_plan_.emplace(mixed_in_->samples, config);
  }

  void identify(checkpoint::RunIdentity& identity) const override {
    RolloutLearning::identify(identity);
    if (value_ != nullptr)
      identity.parts[value_model_part] =
          trained_fingerprint(value_->source().table()) + value_->initial_weights().fingerprint(true);
    if (mixed_in_) identity.parts[mixed_in_part] = fingerprint_of(data::fingerprint_by_file(mixed_in_->samples));
  }

 private:
  int64_t updates_per_step() const { return trl_.num_iterations.value() * trl_.num_mini_batches; }

  void learn(int64_t step, const Rollout& rollout, double learning_rate, Tally& tally) override {
    const Experience experience = appraise(rollout, tally.means);
    const int64_t replies = std::ssize(rollout.replies);
    for (int64_t epoch = 0; epoch < trl_.num_iterations; ++epoch) {
      const std::vector<int64_t> order =
          RandomStream(config_.seed, "minibatches", {static_cast<uint64_t>(step), static_cast<uint64_t>(epoch)})
              .permutation(replies);
      // An epoch's short last step may have too few replies for all.
      for (int64_t minibatch = 0; minibatch < std::min(trl_.num_mini_batches, replies); ++minibatch) {
        const Range part = even_split(replies, trl_.num_mini_batches, minibatch);
        std::vector<data::Sequence> sequences;
        for (int64_t index = part.first; index < part.end(); ++index) sequences.push_back({order[index]});
        std::ranges::sort(sequences);
        take_update(step, epoch * trl_.num_mini_batches + minibatch, rollout, sequences, experience, learning_rate,
                    tally);
      }
    }
  }

  // The score is earned by the last token, and every token pays for its distance from the reference.
  std::vector<float> token_rewards(const Rollout& rollout, const std::vector<float>& sampled, Means& means) const {
    std::vector<float> rewards(sampled.size());
    if (reference_ != nullptr) {
      for (size_t token = 0; const double reference : score(*reference_, rollout)) {
        const double gap = reference - sampled[token];
        const double divergence = trl_.kl_estimator == config::KlEstimator::k1 ? -gap : std::expm1(gap) - gap;
        rewards[token++] = static_cast<float>(-trl_.beta.value() * divergence);
        means.add("kl", divergence);
      }
    }
    const double usual = Spread(rollout.rewards()).mean;  // For a completion that no reward scored.
    for (const Rollout::Reply& reply : rollout.replies) {
      const double penalty = reply.completion.is_finished ? 0 : trl_.missing_eos_penalty;
      rewards[reply.first_token + reply.completion.tokens.size() - 1] +=
          static_cast<float>(reply.reward.value_or(usual) - penalty);
    }
    if (trl_.whiten_rewards) whiten(rewards, true);
    return rewards;
  }

  Experience appraise(const Rollout& rollout, Means& means) const {
    Experience experience{score(model_, rollout), score(*value_, rollout)};
    const std::vector<float> rewards = token_rewards(rollout, experience.sampled, means);
    for (const Rollout::Reply& reply : rollout.replies) {
      const auto own = [&](std::span<const float> all) {
        return all.subspan(reply.first_token, reply.completion.tokens.size());
      };
      const auto [advantages, returns] =
          generalised_advantages(own(rewards), own(experience.values), trl_.gamma, trl_.lam);
      std::ranges::copy(advantages, std::back_inserter(experience.advantages));
      std::ranges::copy(returns, std::back_inserter(experience.returns));
    }
    whiten(experience.advantages, false);
    for (const float value : experience.values) means.add("value", value);
    for (const float value : experience.returns) means.add("return", value);
    return experience;
  }

  // `number` counts from 1 through the run. Returns the actor's loss too.
  std::pair<Learner::Gradient, double> find_actor_gradient(int64_t number, const PolicyTargets& targets,
                                                           RankBatches& own, Means& means) const {
    const double coefficient = trl_.ptx_coef;
    PolicyLoss policy(trl_, model_.decoder(), targets, 1 - coefficient);
    Learner::Gradient gradient;
    double text_loss = 0;
    if (mixed_in_) {
      RankBatches texts =
          split_among_ranks(model_, mixed_in_->samples, mixed_in_plan_->sequences_of_step(number),
                            data::Purpose::training, [](data::MicroBatch& batch) { batch.repeated.clear(); });
      LanguageModelLoss language(config_, model_.decoder(), texts.weight / coefficient);
      const size_t first_text = own.batches.size();
      own.append(std::move(texts));
      OneThenAnother both(policy, &own.batches[first_text], language);
      gradient = learner_->find_gradient(own, std::nullopt, both);
      text_loss = language.means()["loss"];
      means.add("ptx_loss", text_loss);
    } else {
      gradient = learner_->find_gradient(own, std::nullopt, policy);
    }
    Means of_policy = policy.means();
    const double policy_loss = of_policy.take("loss");
    means.add("policy_loss", policy_loss);
    means.add(of_policy);
    return {gradient, (1 - coefficient) * policy_loss + coefficient * text_loss};
  }

  void take_update(int64_t step, int64_t update, const Rollout& rollout, std::span<const data::Sequence> sequences,
                   const Experience& experience, double learning_rate, Tally& tally) {
    const int64_t number = (step - 1) * updates_per_step() + update + 1;
    RankBatches own = split_among_ranks(model_, rollout.sequences.samples, sequences, data::Purpose::training);
    const PolicyTargets targets{.advantages = rollout.select(experience.advantages, sequences),
                                .weights = std::vector(own.targets, 1 / static_cast<float>(own.targets)),
                                .sampled = rollout.select(experience.sampled, sequences)};
    const auto [gradient, actor_loss] = find_actor_gradient(number, targets, own, tally.means);

    const RankBatches of_value =
        split_among_ranks(*value_, rollout.sequences.samples, sequences, data::Purpose::training);
    ValueLoss value(trl_, value_->decoder(), rollout.select(experience.values, sequences),
                    rollout.select(experience.returns, sequences));
    const Learner::Gradient value_gradient = value_learner_->find_gradient(of_value, std::nullopt, value);
    Means value_means = value.means();
    const double value_loss = value_means.take("value_loss");
    const double loss = actor_loss + trl_.vf_coef * value_loss + value_gradient.balancing_loss;
    learner_->require_usable(name_update(step, update), actor_loss + gradient.balancing_loss, gradient);
    value_learner_->require_usable(name_update(step, update), value_loss + value_gradient.balancing_loss,
                                   value_gradient);

    learner_->apply(gradient, number, learning_rate);
    // The value model's learning rate follows the same schedule, unless that is 0 throughout.
    const double peak = config_.learning_rate.value();
    const double value_peak = trl_.value_learning_rate.value_or(peak);
    value_learner_->apply(value_gradient, number, peak > 0 ? learning_rate / peak * value_peak : value_peak);
    tally.add_update(own, gradient, loss);
    tally.means.add("value_loss", value_loss);
    tally.means.add(value_means);
    tally.means.add("value_grad_norm", value_gradient.norm);
    tally.metrics.flops += of_value.training_flops;
  }

  const std::optional<MixedInTexts>& mixed_in_;
  std::optional<data::BatchPlan> mixed_in_plan_;
  LoadedModel* value_ = nullptr;  // Null in a run that only evaluates.
  std::optional<Learner> value_learner_;
};

}  // namespace

std::unique_ptr<Objective> make_ppo(const ObjectiveInputs& inputs) { return std::make_unique<Ppo>(inputs); }

}  // namespace drover::train
