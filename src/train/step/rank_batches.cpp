#include "train/step/rank_batches.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace drover::train {
namespace {

void add_filler_token(data::MicroBatch& batch) {
  batch.ids.push_back(batch.ids.empty() ? 0 : batch.ids.front());
  batch.positions.push_back(0);
  batch.targets.push_back(data::not_trained);
  batch.weights.push_back(0);
  batch.document_starts.push_back(static_cast<int32_t>(batch.ids.size()));
  batch.samples.push_back(0);
  if (!batch.repeated.empty()) batch.repeated.push_back(0);
}

// Of a pair's second document, and of a group's later completions. Other documents may start alike too, but the plan
// would not know.
void mark_shared_prefixes(const config::ObjectiveConfig& config, const data::SampleSet& samples,
                          data::MicroBatch& batch) {
  const int64_t group = config.has_rollouts() ? config.trl.num_generations.value() : 1;
  batch.repeated.resize(batch.samples.size());
  for (size_t document = 1; document < batch.samples.size(); ++document) {
    const int64_t index = batch.samples[document], before = batch.samples[document - 1];
    if (index / group != before / group) continue;
    const data::Sample sample = samples[index];
    batch.repeated[document] = static_cast<int32_t>(
        sample.second > 0 ? samples.repeated(index)
                          : data::shared_prefix_tokens(samples[before].ids, sample.ids, sample.labels));
  }
}

}  // namespace

void RankBatches::append(RankBatches more) {
  std::ranges::move(more.batches, std::back_inserter(batches));
  weight += more.weight;
  tokens += more.tokens;
  targets += more.targets;
  training_flops += more.training_flops;
}

void target_scored_tokens(const LoadedModel& model, data::MicroBatch& batch) {
  const std::optional<data::TokenId> unscored = model.source().unscored_token();
  std::ranges::fill(batch.targets, data::not_trained);
  std::ranges::fill(batch.weights, 0);
  for (int64_t document = 0; document < batch.documents(); ++document) {
    int32_t token = batch.document_starts[document + 1] - 1;
    while (token > batch.document_starts[document] && batch.ids[token] == unscored) --token;
    batch.targets[token] = 0;
    batch.weights[token] = 1;
  }
}

RankBatches split_among_ranks(const LoadedModel& model, const data::SampleSet& samples,
                              std::span<const data::Sequence> sequences, data::Purpose purpose,
                              const std::function<void(data::MicroBatch&)>& retarget) {
  const config::Config& config = model.run_config();
  const plan::Choices& choices = model.choices();
  const comm::Axes& at = model.shard().at;
  const Range own = even_split(std::ssize(sequences), choices.mesh.data_ranks(), choices.mesh.data_index(at));
  RankBatches result{data::make_micro_batches(samples, sequences.subspan(own.first, own.count),
                                              choices.micro_batch_size, config, purpose)};

  double weight = 0, tokens = 0, flops = 0;
  int64_t documents = 0, targets = 0;
  for (data::MicroBatch& batch : result.batches) {
    if (config.shares_prompts()) mark_shared_prefixes(config, samples, batch);
    if (retarget) retarget(batch);
    const int64_t trained = std::ssize(batch.targets) - std::ranges::count(batch.targets, data::not_trained);
    batch.first_document = std::exchange(documents, documents + batch.documents());
    batch.first_target = std::exchange(targets, targets + trained);
    if (at.pipeline + at.context + at.tensor > 0) continue;  // Another rank counts the same sequences.
    weight = std::accumulate(batch.weights.begin(), batch.weights.end(), weight);
    tokens += static_cast<double>(batch.ids.size());
    flops += model.training_flops(batch, trained);
  }
  const std::vector<std::vector<double>> of_ranks = model.job().world().gather(
      std::vector{weight, tokens, flops, static_cast<double>(documents), static_cast<double>(targets)});
  for (int64_t rank = 0; const std::vector<double>& counts : of_ranks) {
    const comm::Axes there = choices.mesh.coordinates(rank++);
    if (there.pipeline + there.context + there.tensor > 0) continue;
    result.weight += counts[0];
    result.tokens += std::llround(counts[1]);
    result.training_flops += counts[2];
    result.targets += std::llround(counts[4]);
    if (choices.mesh.data_index(there) >= choices.mesh.data_index(at)) continue;
    for (data::MicroBatch& batch : result.batches) {
      batch.first_document += std::llround(counts[3]);
      batch.first_target += std::llround(counts[4]);
    }
  }

  result.batches.resize(choices.micro_batches(std::ssize(sequences)), {.document_starts = {0}});
  for (data::MicroBatch& batch : result.batches) {
    while (std::ssize(batch.ids) < choices.mesh.size.context) add_filler_token(batch);
  }
  return result;
}

}  // namespace drover::train
