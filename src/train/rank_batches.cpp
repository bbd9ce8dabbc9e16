#include "train/rank_batches.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "plan/flops.h"

namespace drover {
namespace {

void add_filler_token(MicroBatch& batch) {
  batch.ids.push_back(batch.ids.empty() ? 0 : batch.ids.front());
  batch.positions.push_back(0);
  batch.targets.push_back(not_trained);
  batch.weights.push_back(0);
  batch.document_starts.push_back(static_cast<int32_t>(batch.ids.size()));
  batch.samples.push_back(0);
}

}  // namespace

RankBatches share_rows(const LoadedModel& model, const SampleSet& samples, std::span<const Row> rows, Purpose purpose) {
  const Choices& choices = model.choices();
  const Axes& at = model.share().at;
  const Range own = even_share(std::ssize(rows), choices.mesh.data_ranks(), choices.mesh.data_index(at));
  RankBatches result{make_micro_batches(samples, rows.subspan(own.first, own.count), choices.micro_batch_size,
                                        model.blueprint().config(), purpose)};

  double weight = 0, tokens = 0, targets = 0, flops = 0;
  for (const MicroBatch& batch : result.batches) {
    if (at.pipeline + at.context + at.tensor > 0) break;  // Another rank counts the same rows.
    const int64_t trained = std::ssize(batch.targets) - std::ranges::count(batch.targets, not_trained);
    weight = std::accumulate(batch.weights.begin(), batch.weights.end(), weight);
    tokens += static_cast<double>(batch.ids.size());
    targets += static_cast<double>(trained);
    flops += training_flops(model.blueprint().description(), model.blueprint().table(), batch.document_starts, trained);
  }
  const std::vector<double> sums = model.job().world().sum({weight, tokens, targets, flops});
  result.weight = sums[0];
  result.tokens = std::llround(sums[1]);
  result.targets = std::llround(sums[2]);
  result.training_flops = sums[3];

  result.batches.resize(choices.micro_batches(std::ssize(rows)), {.document_starts = {0}});
  for (MicroBatch& batch : result.batches) {
    while (std::ssize(batch.ids) < choices.mesh.size.context) add_filler_token(batch);
  }
  return result;
}

}  // namespace drover
