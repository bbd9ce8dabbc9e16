#include "train/report/wandb.h"

#include <fmt/format.h>

#include <exception>

#include "base/json.h"
#include "base/log.h"
#include "base/own_files.h"
#include "base/python.h"
#include "train/report/metrics.h"

namespace drover::train {

WandbFollower::WandbFollower(const fs::path& run_folder, bool is_resumed) {
  const std::string python = python_program();
  try {
    const std::string sent =
        is_resumed ? std::to_string(read_step_lines(run_folder / checkpoint::metrics_file_name).size()) : "0";
    child_.emplace(std::vector<std::string>{python, own_file("drover_wandb.py"), fs::absolute(run_folder), sent});
  } catch (const std::runtime_error& error) {
    log_warning(
        fmt::format("nothing is sent to Weights & Biases, since {} cannot be started ({}). DROVER_PYTHON names a "
                    "Python that has `wandb`",
                    python, error.what()));
  }
}

WandbFollower::~WandbFollower() {
  if (!child_) return;
  std::string_view farewell = std::uncaught_exceptions() == 0 ? "finished" : "";
  child_->send(farewell);
  child_->close_input();
  constexpr double patience = 60;
  const std::optional<std::string> fate = child_->fate(patience);
  if (!fate)
    log_warning(
        "Weights & Biases has not answered for a minute. `wandb sync` sends what is left in `output_dir`/wandb");
  if (fate && !fate->ends_with("status 0"))
    log_warning("not everything was sent to Weights & Biases, whose program " + *fate);
}

}  // namespace drover::train
