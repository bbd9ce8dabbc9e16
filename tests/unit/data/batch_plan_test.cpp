#include "data/batch_plan.h"

#include <gmock/gmock.h>

#include <cmath>

#include "base/random.h"
#include "data/micro_batch.h"
#include "data/prepare.h"
#include "support/config_of.h"
#include "support/scratch.h"

namespace drover::data {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::SizeIs;
using Rows = std::vector<Sequence>;
using Tokens = std::vector<TokenId>;

SampleSet of_lengths(const std::vector<int64_t>& lengths) {
  SampleSet samples;
  for (const int64_t length : lengths) {
    const Tokens ids(length, 1);
    samples.add({ids, ids, {"data.jsonl", samples.size() + 1}});
  }
  return samples;
}

SampleSet equal_samples(size_t count, int64_t length = 5) { return of_lengths(std::vector(count, length)); }

std::vector<MicroBatch> batches_of(const SampleSet& samples, const Rows& sequences, int64_t size) {
  return make_micro_batches(samples, sequences, size, {}, Purpose::training);
}

Rows sequences_of_steps(const BatchPlan& plan, int64_t first, int64_t last) {
  Rows sequences;
  for (int64_t step = first; step <= last; ++step) {
    for (const Sequence& sequence : plan.sequences_of_step(step)) sequences.push_back(sequence);
  }
  return sequences;
}

std::vector<int> times_seen(const Rows& sequences, size_t samples) {
  std::vector<int> counts(samples);
  for (const Sequence& sequence : sequences) {
    for (const int64_t index : sequence) ++counts.at(index);
  }
  return counts;
}

TEST(BatchPlan, CountsStepsFromPackedSequences) {
  const BatchPlan plan(equal_samples(12),
                       testing::config_of(config::DataConfig{.sequence_len = 12, .sample_packing = true},
                                          config::BatchConfig{.global_batch_size = 2, .num_epochs = 2}));
  EXPECT_THAT(plan.sequences(), SizeIs(6));
  EXPECT_EQ(plan.steps(), 6);
  EXPECT_THAT(times_seen(sequences_of_steps(plan, 1, 3), 12), Each(1));
  EXPECT_THAT(times_seen(sequences_of_steps(plan, 1, 6), 12), Each(2));
}

TEST(BatchPlan, StepCountsAreExact) {
  struct Case {
    size_t sequences;
    config::Config config;
    int64_t steps;
  };
  const std::vector<Case> cases = {
      {7, testing::config_of(config::BatchConfig{.global_batch_size = 2, .num_epochs = 3}), 12},
      {7,
       testing::config_of(config::DataConfig{.dataloader_drop_last = true},
                          config::BatchConfig{.global_batch_size = 2, .num_epochs = 3}),
       9},
      {7, testing::config_of(config::BatchConfig{.global_batch_size = 100}), 1},
      {7, testing::config_of(config::BatchConfig{.num_epochs = 0.5}), 4},
      {7, testing::config_of(config::BatchConfig{.num_epochs = 1e-9}), 1},
      {100, testing::config_of(config::BatchConfig{.num_epochs = 0.07}), 7},
      {50, testing::config_of(config::BatchConfig{.num_epochs = 1.1}), 55},
      {7, testing::config_of(config::BatchConfig{.num_epochs = 1, .max_steps = 20}), 20},
  };
  for (const auto& [sequences, config, steps] : cases)
    EXPECT_EQ(BatchPlan(equal_samples(sequences), config).steps(), steps);
}

TEST(BatchPlan, KeepsFileOrderAndTheShortLastStep) {
  const BatchPlan plan(equal_samples(3),
                       testing::config_of(config::DataConfig{.curriculum_sampling = true},
                                          config::BatchConfig{.global_batch_size = 2, .max_steps = 3}));
  EXPECT_EQ(plan.sequences_of_step(1), (Rows{{0}, {1}}));
  EXPECT_EQ(plan.sequences_of_step(2), (Rows{{2}}));
  EXPECT_EQ(plan.sequences_of_step(3), (Rows{{0}, {1}}));
}

TEST(BatchPlan, OrderDependsOnlyOnSeedAndEpoch) {
  const SampleSet samples = equal_samples(24);
  const BatchPlan plan(samples, testing::config_of(config::BatchConfig{.global_batch_size = 4}));
  const Rows second_epoch = sequences_of_steps(plan, 7, 12);
  const Rows first_epoch = sequences_of_steps(plan, 1, 6);
  EXPECT_NE(first_epoch, plan.sequences());
  EXPECT_NE(first_epoch, second_epoch);
  EXPECT_EQ(sequences_of_steps(plan, 7, 12), second_epoch);
  EXPECT_EQ(
      sequences_of_steps(
          BatchPlan(samples, testing::config_of(config::BatchConfig{.micro_batch_size = 3, .global_batch_size = 6})), 1,
          4),
      first_epoch);
  EXPECT_NE(
      sequences_of_steps(
          BatchPlan(samples, testing::with_seed(1, testing::config_of(config::BatchConfig{.global_batch_size = 4}))), 1,
          6),
      first_epoch);
}

TEST(BatchPlan, RefusesWhatMakesNoStep) {
  const auto refusal = [](size_t sequences, const config::Config& config) {
    return testing::input_error([&] { return BatchPlan(equal_samples(sequences), config); });
  };
  EXPECT_THAT(refusal(0, {}), HasSubstr("nothing to train on"));
  EXPECT_THAT(refusal(3, testing::config_of(config::DataConfig{.dataloader_drop_last = true},
                                            config::BatchConfig{.global_batch_size = 4})),
              HasSubstr("3 of the 4 sequences"));
  EXPECT_THAT(refusal(3, testing::config_of(config::BatchConfig{.num_epochs = 1e300})), HasSubstr("`num_epochs`"));
}

TEST(Packing, FillsSequencesByBestFitOrInOrder) {
  const SampleSet samples = of_lengths({6, 7, 4, 3, 10});
  config::Config config = testing::config_of(config::DataConfig{.sequence_len = 10, .sample_packing = true});
  EXPECT_EQ(BatchPlan(samples, config).sequences(), (Rows{{4}, {1, 3}, {0, 2}}));
  const Rows in_order = {{0}, {1}, {2, 3}, {4}};
  config.sample_packing_sequentially = true;
  EXPECT_EQ(BatchPlan(samples, config).sequences(), in_order);
  config.sample_packing_sequentially = false;
  config.curriculum_sampling = true;
  EXPECT_EQ(BatchPlan(samples, config).sequences(), in_order);
}

// Going by length alone fills under 98.5% of these sequences.
TEST(Packing, FillsSequencesWhereNoSampleIsShort) {
  const RandomStream random(0, "lengths");
  std::vector<int64_t> lengths(5000);
  for (size_t index = 0; index < lengths.size(); ++index)
    lengths[index] = 130 + std::llround(100 * std::exp(random.normal(index) / 2));
  const SampleSet samples = of_lengths(lengths);
  const BatchPlan plan(samples, testing::config_of(config::DataConfig{.sequence_len = 2048, .sample_packing = true}));
  EXPECT_GT(static_cast<double>(samples.tokens()) / static_cast<double>(plan.sequences().size() * 2048), 0.995);
}

TEST(MicroBatches, PackedSamplesNeverPredictEachOther) {
  SampleSet samples;
  for (const Tokens& ids : {Tokens{5, 6, 7}, Tokens{8, 9}}) samples.add({ids, ids, {}});
  const MicroBatch batch = batches_of(samples, {{0, 1}}, 1).at(0);
  EXPECT_THAT(batch.ids, ElementsAre(5, 6, 7, 8, 9));
  EXPECT_THAT(batch.positions, ElementsAre(0, 1, 2, 0, 1));
  EXPECT_THAT(batch.targets, ElementsAre(6, 7, not_trained, 9, not_trained));
  EXPECT_THAT(batch.weights, ElementsAre(1, 1, 0, 1, 0));
  EXPECT_THAT(batch.document_starts, ElementsAre(0, 3, 5));
  EXPECT_EQ(samples.targets(), 3);
}

TEST(MicroBatches, TargetsAreTheLabelsShifted) {
  SampleSet samples;
  samples.add({Tokens{1, 7, 8, 2}, Tokens{not_trained, not_trained, 3, 2}, {}});
  const MicroBatch batch = batches_of(samples, {{0}}, 1).at(0);
  EXPECT_THAT(batch.targets, ElementsAre(not_trained, 3, 2, not_trained));
  EXPECT_THAT(batch.weights, ElementsAre(0, 1, 1, 0));
}

TEST(MicroBatches, HoldWholeSequences) {
  const std::vector<MicroBatch> batches = batches_of(of_lengths({2, 3, 4, 5}), {{3}, {0, 2}, {1}}, 2);
  ASSERT_THAT(batches, SizeIs(2));
  EXPECT_THAT(batches[0].samples, ElementsAre(3, 0, 2));
  EXPECT_THAT(batches[0].document_starts, ElementsAre(0, 5, 7, 11));
  EXPECT_THAT(batches[1].samples, ElementsAre(1));
  EXPECT_THAT(batches[1].document_starts, ElementsAre(0, 3));
}

TEST(EvaluationSequences, FollowTheirOwnPackingAndLimit) {
  const auto sequences_for = [](const config::Config& config) {
    return evaluation_sequences(equal_samples(3), config, config.max_eval_tokens).sequences;
  };
  EXPECT_EQ(sequences_for(testing::config_of(config::DataConfig{.dataloader_drop_last = true},
                                             config::BatchConfig{.global_batch_size = 2})),
            (Rows{{0}, {1}, {2}}));
  EXPECT_EQ(sequences_for(testing::config_of(config::DataConfig{.sequence_len = 10, .sample_packing = true})),
            (Rows{{0, 1}, {2}}));
  EXPECT_EQ(sequences_for(testing::config_of(config::DataConfig{.sample_packing = true, .eval_sample_packing = false})),
            (Rows{{0}, {1}, {2}}));
  EXPECT_EQ(sequences_for(testing::config_of(config::OutputConfig{.max_eval_tokens = 14})), (Rows{{0}, {1}}));
  EXPECT_EQ(sequences_for(testing::config_of(config::OutputConfig{.max_eval_tokens = 1})), (Rows{{0}}));
  EXPECT_EQ(evaluation_sequences({}, {}, {}).sequences, Rows{});
}

}  // namespace
}  // namespace drover::data
