// drover train
#include <drover/drover.h>

#include "cli/verbs.h"

namespace drover::cli {

void run_train(const Arguments& arguments) {
  api::train(api::Settings::load(arguments.target, arguments.keys), {.overwrite = arguments.overwrite});
}

}  // namespace drover::cli
