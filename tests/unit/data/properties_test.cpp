// What holds for any samples and any settings.
#include "support/properties.h"
#include "support/config_of.h"

#include <algorithm>
#include <numeric>

#include "data/batch_plan.h"
#include "data/micro_batch.h"
#include "data/packing.h"

namespace drover::data {
namespace {

using Lengths = std::vector<int64_t>;
using testing::expect_property;

int64_t any_from(int64_t least, int64_t most) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(least, most + 1));
}
bool any_truth() { return any_from(0, 1) == 1; }

Lengths any_lengths(int64_t capacity) {
  const int64_t shortest = any_from(2, capacity), longest = any_from(shortest, capacity);
  Lengths lengths(any_from(1, 80));
  std::ranges::generate(lengths, [&] { return any_from(shortest, longest); });
  return lengths;
}

SampleSet any_samples(int64_t capacity) {
  SampleSet samples;
  for (const int64_t length : any_lengths(capacity)) {
    std::vector<TokenId> ids(length), labels(length);
    std::iota(ids.begin(), ids.end(), static_cast<TokenId>(samples.size()));
    const int64_t masked_every = any_from(2, 9);
    std::ranges::transform(ids, labels.begin(), [&](TokenId id) { return id % masked_every == 0 ? not_trained : id; });
    samples.add({ids, labels, {"data.jsonl", samples.size() + 1}});
  }
  return samples;
}

config::Config any_config() {
  return testing::with_seed(
      static_cast<uint64_t>(any_from(0, 1000)),
      testing::config_of(
          config::DataConfig{.sequence_len = any_from(2, 60),
                             .sample_packing = any_truth(),
                             .sample_packing_sequentially = any_truth(),
                             .group_by_length = any_truth(),
                             .use_pose = any_truth(),
                             .pose_max_context_len = any_from(60, 200),
                             .pose_num_chunks = any_from(1, 9)},
          config::BatchConfig{.global_batch_size = any_from(1, 12), .num_epochs = static_cast<double>(any_from(1, 3))},
          config::ObjectiveConfig{.loss_weighting =
                                      any_truth() ? config::LossWeighting::turn : config::LossWeighting::token}));
}

Lengths joined(const std::vector<Sequence>& sequences) {
  Lengths all;
  for (const Sequence& sequence : sequences) all.insert(all.end(), sequence.begin(), sequence.end());
  return all;
}

bool has_each_once(Lengths indices, int64_t count) {
  Lengths each(count);
  std::iota(each.begin(), each.end(), 0);
  std::ranges::sort(indices);
  return indices == each;
}

TEST(Properties, PackingPlacesEachSampleOnceAndOverfillsNoSequence) {
  expect_property([] {
    const int64_t capacity = any_from(2, 300);
    const Lengths lengths = any_lengths(std::max<int64_t>(2, capacity / any_from(1, 5)));
    for (const Packing packing : {Packing::none, Packing::in_order, Packing::best_fit}) {
      const std::vector<Sequence> sequences = pack(lengths, capacity, packing);
      RC_ASSERT(has_each_once(joined(sequences), std::ssize(lengths)));
      RC_ASSERT(packing == Packing::best_fit || std::ranges::is_sorted(joined(sequences)));
      int64_t half_empty = 0;
      for (const Sequence& sequence : sequences) {
        int64_t tokens = 0;
        for (const int64_t index : sequence) tokens += lengths[index];
        RC_ASSERT(tokens > 0 && tokens <= capacity);
        half_empty += 2 * tokens <= capacity ? 1 : 0;
      }
      RC_ASSERT(packing != Packing::best_fit || half_empty <= 1);
    }
  });
}

TEST(Properties, EachEpochHasEachSampleOnceWhateverStepWasAskedForBefore) {
  expect_property([] {
    const config::Config config = any_config();
    const SampleSet samples = any_samples(config.sequence_len);
    const BatchPlan plan(samples, config), other(samples, config);
    RC_ASSERT(plan.steps() == static_cast<int64_t>(config.num_epochs) * plan.steps_per_epoch());
    std::vector<Sequence> epoch;
    for (int64_t step = 1; step <= plan.steps(); ++step) {
      const std::vector<Sequence> sequences = plan.sequences_of_step(step);
      other.sequences_of_step(any_from(1, plan.steps()));
      RC_ASSERT(other.sequences_of_step(step) == sequences);
      epoch.insert(epoch.end(), sequences.begin(), sequences.end());
      if (step % plan.steps_per_epoch() != 0) {
        RC_ASSERT(std::ssize(sequences) == config.global_batch_size);
        continue;
      }
      RC_ASSERT(has_each_once(joined(epoch), samples.size()));
      epoch.clear();
    }
  });
}

TEST(Properties, MicroBatchesOfAnySizeHoldTheSameTokens) {
  expect_property([] {
    const config::Config config = any_config();
    const SampleSet samples = any_samples(config.sequence_len);
    const std::vector<Sequence> sequences = BatchPlan(samples, config).sequences_of_step(1);
    const MicroBatch whole =
        make_micro_batches(samples, sequences, std::ssize(sequences), config, Purpose::training).at(0);
    size_t at = 0;
    for (const MicroBatch& part : make_micro_batches(samples, sequences, any_from(1, 5), config, Purpose::training)) {
      for (size_t index = 0; index < part.ids.size(); ++index, ++at) {
        RC_ASSERT(part.ids[index] == whole.ids.at(at) && part.targets[index] == whole.targets[at]);
        RC_ASSERT(part.positions[index] == whole.positions[at] && part.weights[index] == whole.weights[at]);
        const bool starts = std::ranges::binary_search(part.document_starts, index);
        const bool ends = std::ranges::binary_search(part.document_starts, index + 1);
        RC_ASSERT((starts ? part.positions[index] == 0 : part.positions[index] > part.positions[index - 1]));
        RC_ASSERT(part.positions[index] < (config.use_pose ? config.pose_max_context_len : config.sequence_len));
        RC_ASSERT(part.targets[index] == not_trained || (!ends && part.targets[index] == part.ids[index + 1]));
        RC_ASSERT((part.weights[index] > 0) == (part.targets[index] != not_trained));
      }
    }
    RC_ASSERT(at == whole.ids.size());
  });
}

}  // namespace
}  // namespace drover::data
