// The verbs, each in a file of its own. Results go to standard output, and failures are thrown.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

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
  std::optional<std::string> shards;
  int64_t shard_tokens = 100'000'000;
  std::optional<std::string> prompt;
  bool chat = false;
  std::string system;
  std::vector<std::string> images;
  std::optional<std::string> input;
  std::optional<std::string> field_prompt;
  double temperature = 0;
  int64_t top_k = 0;
  double top_p = 1;
  double min_p = 0;
  int64_t max_new_tokens = 256;
  std::optional<int64_t> nproc;
  std::optional<int64_t> nnodes;
  std::optional<std::string> device;
  std::optional<std::string> gpu;
  std::optional<std::string> host_memory_limit;
  std::string destination;
  std::optional<std::string> save_dtype;
  std::optional<std::string> format;
  std::optional<std::string> quantize;
  std::optional<std::string> push;
  std::optional<std::string> sweep;
  bool is_public = false;
  std::vector<std::string> folders;
  std::optional<std::string> output;
  std::string shell;
};

void run_train(const Arguments& arguments);
int run_sweep(const Arguments& arguments);  // Returns the exit code of the first run that failed, or 0.
void run_config(const Arguments& arguments);
void run_plan(const Arguments& arguments);
void run_preprocess(const Arguments& arguments);
void run_evaluate(const Arguments& arguments);
void run_generate(const Arguments& arguments);
void run_merge_lora(const Arguments& arguments);
void run_export(const Arguments& arguments);
void run_gguf_export(const Arguments& arguments);
void run_report(const Arguments& arguments);
void run_doctor(const Arguments& arguments);
void run_completion(const Arguments& arguments);

}  // namespace drover::cli
