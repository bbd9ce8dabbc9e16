// drover train
#include "cli/settings.h"
#include "cli/verbs.h"
#include "train/training.h"

namespace drover::cli {

void run_train(const Arguments& arguments) {
  train(load_settings(arguments.target, arguments.keys), *arguments.job, arguments.overwrite);
}

}  // namespace drover::cli
