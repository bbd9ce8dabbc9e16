#include <gmock/gmock.h>

#include "checkpoint/checkpoint_folders.h"
#include "support/config_of.h"
#include "support/scratch.h"
#include "train/cadence.h"
#include "train/checkpoint_keeper.h"

namespace drover::train {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

std::vector<int64_t> saves(const config::OutputConfig& config, int64_t steps, int64_t steps_per_epoch) {
  const Cadence cadence(config, steps, steps_per_epoch);
  std::vector<int64_t> saved;
  for (int64_t step = 0; step <= steps; ++step) {
    if (cadence.saves_after(step)) saved.push_back(step);
  }
  EXPECT_EQ(cadence.count_saves(), saved.size());
  return saved;
}

TEST(Cadence, SavesByStepsSharesAndEpochsAndAtTheEnd) {
  EXPECT_THAT(saves({}, 10, 5), IsEmpty());
  EXPECT_THAT(saves({.save_steps = 4}, 10, 5), ElementsAre(4, 8, 10));
  EXPECT_THAT(saves({.save_steps = 0.5, .save_first_step = true}, 10, 3), ElementsAre(1, 5, 10));
  EXPECT_THAT(saves({.saves_per_epoch = 2}, 14, 7), ElementsAre(4, 7, 11, 14));
  EXPECT_THAT(saves({.saves_per_epoch = 9, .save_first_step = true}, 3, 2), ElementsAre(1, 2, 3));
}

class KeeperTest : public ::testing::Test {
 protected:
  CheckpointKeeper keeper(double timer_seconds, int64_t bytes_needed = 0) {
    return {config,
            {.manifest = {.settings = "{}"},
             .bytes_needed = bytes_needed,
             .timer_seconds = timer_seconds,
             .write_files = [](const fs::path&) {}}};
  }
  std::vector<int64_t> kept() const { return checkpoint::checkpoint_steps(folder.path()); }

  testing::ScratchFolder folder;
  config::Config config = testing::config_of(config::OutputConfig{.output_dir = folder.path()});
};

TEST_F(KeeperTest, TheTimerKeepsOneCheckpointUntilTheEndAndLeavesThoseAskedFor) {
  CheckpointKeeper overdue = keeper(0);
  overdue.save({.step = 1}, CheckpointKeeper::Reason::asked);
  overdue.save_if_overdue({.step = 2});
  overdue.save_if_overdue({.step = 3});
  EXPECT_THAT(kept(), ElementsAre(1, 3));
  overdue.remove_timed({});
  EXPECT_THAT(kept(), ElementsAre(1));
}

TEST_F(KeeperTest, TheTimerWaitsItsTimeNeedsRoomAndObeysTheStrategy) {
  keeper(1e6).save_if_overdue({.step = 1});
  keeper(0, int64_t{1} << 62).save_if_overdue({.step = 2});
  config.save_strategy = config::SaveStrategy::no;
  keeper(0).save_if_overdue({.step = 3});
  EXPECT_THAT(kept(), IsEmpty());
}

TEST_F(KeeperTest, TheLimitSparesOtherProgramsFoldersAndLaterSteps) {
  config.save_total_limit = 1;
  folder.write("checkpoint-1/trainer_state.json", "{}");
  keeper(0).save({.step = 9}, CheckpointKeeper::Reason::asked);
  CheckpointKeeper rewound = keeper(0);
  for (const int64_t step : {2, 3}) rewound.save({.step = step}, CheckpointKeeper::Reason::asked);
  EXPECT_THAT(kept(), ElementsAre(1, 3, 9));
}

}  // namespace
}  // namespace drover::train
