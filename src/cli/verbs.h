// The verbs, each in a file of its own. Results go to standard output, and failures are thrown.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/config.h"

namespace drover::cli {

struct Arguments {
  std::string target;             // The config file; for `generate`, perhaps a model.
  std::vector<std::string> keys;  // The words that set config keys.

  bool overwrite = false;
  bool json = false;
  bool reference = false;
  bool debug = false;
  int64_t debug_samples = 3;
  std::optional<std::string> dump;
  std::optional<std::string> prompt;
  bool chat = false;
  double temperature = 0;
  int64_t max_new_tokens = 256;
};

void run_train(const Arguments& arguments);
void run_config(const Arguments& arguments);
void run_preprocess(const Arguments& arguments);
void run_evaluate(const Arguments& arguments);
void run_generate(const Arguments& arguments);
void run_merge_lora(const Arguments& arguments);

}  // namespace drover::cli
