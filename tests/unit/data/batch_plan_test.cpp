#include "data/batch_plan.h"

#include <gmock/gmock.h>

#include <cmath>

#include "base/random.h"
#include "data/micro_batch.h"
#include "data/prepare.h"
#include "support/scratch.h"

namespace drover {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::SizeIs;
using Rows = std::vector<Row>;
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

std::vector<MicroBatch> batches_of(const SampleSet& samples, const Rows& rows, int64_t size) {
  return make_micro_batches(samples, rows, size, {}, Purpose::training);
}

Rows rows_of_steps(const BatchPlan& plan, int64_t first, int64_t last) {
  Rows rows;
  for (int64_t step = first; step <= last; ++step) {
    for (const Row& row : plan.rows_of_step(step)) rows.push_back(row);
  }
  return rows;
}

std::vector<int> times_seen(const Rows& rows, size_t samples) {
  std::vector<int> counts(samples);
  for (const Row& row : rows) {
    for (const int64_t index : row) ++counts.at(index);
  }
  return counts;
}

TEST(BatchPlan, CountsStepsFromPackedRows) {
  const BatchPlan plan(equal_samples(12),
                       {.sequence_len = 12, .sample_packing = true, .global_batch_size = 2, .num_epochs = 2});
  EXPECT_THAT(plan.rows(), SizeIs(6));
  EXPECT_EQ(plan.steps(), 6);
  EXPECT_THAT(times_seen(rows_of_steps(plan, 1, 3), 12), Each(1));
  EXPECT_THAT(times_seen(rows_of_steps(plan, 1, 6), 12), Each(2));
}

TEST(BatchPlan, StepCountsAreExact) {
  struct Case {
    size_t rows;
    Config config;
    int64_t steps;
  };
  const std::vector<Case> cases = {
      {7, {.global_batch_size = 2, .num_epochs = 3}, 12},
      {7, {.dataloader_drop_last = true, .global_batch_size = 2, .num_epochs = 3}, 9},
      {7, {.global_batch_size = 100}, 1},
      {7, {.num_epochs = 0.5}, 4},
      {7, {.num_epochs = 1e-9}, 1},
      {100, {.num_epochs = 0.07}, 7},
      {50, {.num_epochs = 1.1}, 55},
      {7, {.num_epochs = 1, .max_steps = 20}, 20},
  };
  for (const auto& [rows, config, steps] : cases) EXPECT_EQ(BatchPlan(equal_samples(rows), config).steps(), steps);
}

TEST(BatchPlan, KeepsFileOrderAndTheShortLastStep) {
  const BatchPlan plan(equal_samples(3), {.curriculum_sampling = true, .global_batch_size = 2, .max_steps = 3});
  EXPECT_EQ(plan.rows_of_step(1), (Rows{{0}, {1}}));
  EXPECT_EQ(plan.rows_of_step(2), (Rows{{2}}));
  EXPECT_EQ(plan.rows_of_step(3), (Rows{{0}, {1}}));
}

TEST(BatchPlan, OrderDependsOnlyOnSeedAndEpoch) {
  const SampleSet samples = equal_samples(24);
  const BatchPlan plan(samples, {.global_batch_size = 4});
  const Rows second_epoch = rows_of_steps(plan, 7, 12);
  const Rows first_epoch = rows_of_steps(plan, 1, 6);
  EXPECT_NE(first_epoch, plan.rows());
  EXPECT_NE(first_epoch, second_epoch);
  EXPECT_EQ(rows_of_steps(plan, 7, 12), second_epoch);
  EXPECT_EQ(rows_of_steps(BatchPlan(samples, {.micro_batch_size = 3, .global_batch_size = 6}), 1, 4), first_epoch);
  EXPECT_NE(rows_of_steps(BatchPlan(samples, {.seed = 1, .global_batch_size = 4}), 1, 6), first_epoch);
}

TEST(BatchPlan, RefusesWhatMakesNoStep) {
  const auto refusal = [](size_t rows, const Config& config) {
    return testing::input_error([&] { return BatchPlan(equal_samples(rows), config); });
  };
  EXPECT_THAT(refusal(0, {}), HasSubstr("nothing to train on"));
  EXPECT_THAT(refusal(3, {.dataloader_drop_last = true, .global_batch_size = 4}), HasSubstr("3 of the 4 rows"));
  EXPECT_THAT(refusal(3, {.num_epochs = 1e300}), HasSubstr("`num_epochs`"));
}

TEST(Packing, FillsRowsByBestFitOrInOrder) {
  const SampleSet samples = of_lengths({6, 7, 4, 3, 10});
  Config config{.sequence_len = 10, .sample_packing = true};
  EXPECT_EQ(BatchPlan(samples, config).rows(), (Rows{{4}, {1, 3}, {0, 2}}));
  const Rows in_order = {{0}, {1}, {2, 3}, {4}};
  config.sample_packing_sequentially = true;
  EXPECT_EQ(BatchPlan(samples, config).rows(), in_order);
  config.sample_packing_sequentially = false;
  config.curriculum_sampling = true;
  EXPECT_EQ(BatchPlan(samples, config).rows(), in_order);
}

// Going by length alone fills under 98.5% of these rows.
TEST(Packing, FillsRowsWhereNoSampleIsShort) {
  const RandomStream random(0, "lengths");
  std::vector<int64_t> lengths(5000);
  for (size_t index = 0; index < lengths.size(); ++index)
    lengths[index] = 130 + std::llround(100 * std::exp(random.normal(index) / 2));
  const SampleSet samples = of_lengths(lengths);
  const BatchPlan plan(samples, {.sequence_len = 2048, .sample_packing = true});
  EXPECT_GT(static_cast<double>(samples.tokens()) / static_cast<double>(plan.rows().size() * 2048), 0.995);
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

TEST(MicroBatches, HoldWholeRows) {
  const std::vector<MicroBatch> batches = batches_of(of_lengths({2, 3, 4, 5}), {{3}, {0, 2}, {1}}, 2);
  ASSERT_THAT(batches, SizeIs(2));
  EXPECT_THAT(batches[0].samples, ElementsAre(3, 0, 2));
  EXPECT_THAT(batches[0].document_starts, ElementsAre(0, 5, 7, 11));
  EXPECT_THAT(batches[1].samples, ElementsAre(1));
  EXPECT_THAT(batches[1].document_starts, ElementsAre(0, 3));
}

TEST(EvaluationRows, FollowTheirOwnPackingAndLimit) {
  const auto rows_for = [](const Config& config) {
    return evaluation_rows(equal_samples(3), config, config.max_eval_tokens).rows;
  };
  EXPECT_EQ(rows_for({.dataloader_drop_last = true, .global_batch_size = 2}), (Rows{{0}, {1}, {2}}));
  EXPECT_EQ(rows_for({.sequence_len = 10, .sample_packing = true}), (Rows{{0, 1}, {2}}));
  EXPECT_EQ(rows_for({.sample_packing = true, .eval_sample_packing = false}), (Rows{{0}, {1}, {2}}));
  EXPECT_EQ(rows_for({.max_eval_tokens = 14}), (Rows{{0}, {1}}));
  EXPECT_EQ(rows_for({.max_eval_tokens = 1}), (Rows{{0}}));
  EXPECT_EQ(evaluation_rows({}, {}, {}).rows, Rows{});
}

}  // namespace
}  // namespace drover
