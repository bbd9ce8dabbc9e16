// GRPO: a completion is compared with the others for its prompt.
#include <numeric>

#include "train/losses/advantages.h"
#include "train/losses/policy.h"
#include "train/objectives/rollout_learning.h"

namespace drover::train {
namespace {

class Grpo final : public RolloutLearning {
 public:
  using RolloutLearning::RolloutLearning;

 private:
  void learn(int64_t step, const Rollout& rollout, double learning_rate, Tally& tally) override {
    PolicyTargets targets = weigh(rollout);
    if (reference_ != nullptr) targets.reference = score(*reference_, rollout);
    const double weight = std::accumulate(targets.weights.begin(), targets.weights.end(), 0.0);
    const RankBatches own =
        split_among_ranks(model_, rollout.sequences.samples, rollout.sequences.sequences, data::Purpose::training);
    const int64_t updates = trl_.num_iterations.value();
    for (int64_t update = 0; update < updates; ++update) {
      PolicyLoss loss(trl_, model_.decoder(), targets, 1);
      const Learner::Gradient gradient = learner_->find_gradient(own, std::nullopt, loss);
      Means means = loss.means();
      const double value = means.take("loss") * weight;
      learner_->require_usable(name_update(step, update), value + gradient.balancing_loss, gradient);
      learner_->apply(gradient, (step - 1) * updates + update + 1, learning_rate);
      tally.add_update(own, gradient, value);
      tally.means.add(means);
      if (update == 0 && updates > 1) targets.sampled = loss.log_probabilities();
    }
  }

  int64_t counted_tokens(const Rollout::Reply& reply) const {
    return reply.completion.is_finished || !trl_.mask_truncated_completions ? reply.completion.sampled_tokens() : 0;
  }

  PolicyTargets weigh(const Rollout& rollout) const {
    const std::vector<double> advantages =
        group_advantages(rollout.rewards(), trl_.num_generations.value(), trl_.scale_rewards);
    const int64_t replies = std::ssize(rollout.replies);
    int64_t all_tokens = 0;
    for (const Rollout::Reply& reply : rollout.replies) all_tokens += counted_tokens(reply);
    PolicyTargets targets;
    for (size_t index = 0; const Rollout::Reply& reply : rollout.replies) {
      const int64_t tokens = counted_tokens(reply);
      const int64_t divisor = trl_.loss_type == config::GrpoLoss::grpo      ? replies * tokens
                              : trl_.loss_type == config::GrpoLoss::dr_grpo ? replies * trl_.max_completion_length
                                                                            : all_tokens;
      const size_t end = targets.weights.size() + reply.completion.sampled_tokens();
      targets.weights.resize(end, tokens > 0 ? 1 / static_cast<float>(divisor) : 0);
      targets.advantages.resize(end, static_cast<float>(advantages[index++]));
    }
    return targets;
  }
};

}  // namespace

std::unique_ptr<Objective> make_grpo(const ObjectiveInputs& inputs) { return std::make_unique<Grpo>(inputs); }

}  // namespace drover::train
