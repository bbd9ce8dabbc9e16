// Drover as a library. Link drover::drover from find_package(drover). docs/api.md has an example.
//
// One thread may use it at a time. Notes and progress go to standard error. It sets LibTorch's CPU allocator and number
// of threads for the whole process, and while train() runs it handles SIGINT, SIGTERM, SIGHUP and SIGUSR1.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace drover::config {
struct Config;
}

namespace drover::api {

std::string version();

// What every function here throws, also in place of a std::exception from a callback.
class Error : public std::runtime_error {
 public:
  Error(int exit_code, const std::string& message) : std::runtime_error(message), exit_code_(exit_code) {}

  // The command line's: 1 for a failure, 2 for bad input, 3 for a lack of room, 128 + n after signal n. It is negative
  // on a rank that ends only because another has.
  int exit_code() const { return exit_code_; }

 private:
  int exit_code_;
};

// A config whose keys have been checked. `flags` are words such as {"--learning-rate", "1e-4"}, and win over the file.
class Settings {
 public:
  // `file` may be a run's `output_dir`, which gives that run's settings with its result as the model.
  static Settings load(const std::filesystem::path& file, const std::vector<std::string>& flags = {});
  static Settings from_flags(const std::vector<std::string>& flags);
  // `model` is a config file, a run's or an adapter's folder, or a model's folder or Hub id.
  static Settings for_model(const std::string& model, const std::vector<std::string>& flags = {});

  // Resolved. Loading either text gives the same settings again.
  std::string yaml() const;
  std::string json() const;

  const config::Config& internals() const { return *config_; }  // For Drover's own use.

 private:
  explicit Settings(config::Config config);

  std::shared_ptr<const config::Config> config_;
};

// What is unset is as here. The settings' `device` and `memory_limit` say the rest.
struct Machine {
  std::optional<int64_t> ranks_per_host;
  std::optional<int64_t> hosts;
  std::optional<int64_t> host_memory_bytes;
  std::optional<std::string> gpu = {};  // Such as `h100`. It sets the device, its memory and its speed.
};

struct Plan {
  bool fits = false;
  int64_t steps = 0;
  int64_t peak_memory_bytes = 0;  // Of the largest rank.
  std::string text;               // What `drover plan` prints,
  std::string json;               // and with --json.
  std::string refusal;            // If it does not fit: why, and what would.
  double flops_per_step = 0;
  std::optional<double> estimated_seconds = {};  // Of a step. Unset for a GPU whose speed is not known.
};

// Reads no weights.
Plan plan(const Settings& settings, const Machine& machine = {});

struct Step {
  int64_t step = 0;  // From 1.
  double epoch = 0;
  double loss = 0;
  double grad_norm = 0;
  double learning_rate = 0;
  int64_t tokens = 0;
  double seconds = 0;
  std::map<std::string, double> figures;  // The objective's own, such as `reward`.
};

struct Evaluation {
  double loss = 0;
  int64_t tokens = 0;
  std::string json;  // Every field that metrics.jsonl would have.
};

struct Result {
  int64_t last_step = 0;
  std::filesystem::path folder;  // With the export.
};

enum class Next { go_on, stop };

// Any may be unset. Every rank must set the same ones, and calls them. A run that one of them stops ends before its
// next step, with a checkpoint and an export.
struct Callbacks {
  std::function<Next(int64_t first_step, int64_t steps)> begin;
  std::function<Next(const Step&)> step;
  std::function<Next(int64_t step, const Evaluation&)> evaluation;
  std::function<Next(int64_t step, const std::filesystem::path& checkpoint)> save;
  std::function<void(const Result&)> end;
};

struct TrainOptions {
  bool overwrite = false;  // Replace what an earlier run left in `output_dir`.
  Callbacks callbacks;
};

Result train(const Settings& settings, const TrainOptions& options = {});

// This and Generator run the model that the settings start from.
Evaluation evaluate(const Settings& settings);

struct GenerateOptions {
  bool chat = false;       // Put prompts in the chat template, and remember the turns.
  double temperature = 0;  // 0 is greedy.
  int64_t max_new_tokens = 256;
  // These three narrow the tokens that are sampled from. The defaults leave all.
  int64_t top_k = 0;
  double top_p = 1;
  double min_p = 0;
  std::string system = {};               // A system message. It implies `chat`.
  std::vector<std::string> images = {};  // Files that a Generator shows in the first turn. They imply `chat`.
};

struct Reply {
  std::string text;
  bool is_finished = false;  // The model ended it, and no limit.
};

class Generator {
 public:
  explicit Generator(const Settings& settings, const GenerateOptions& options = {});
  Generator(Generator&&) noexcept;
  Generator& operator=(Generator&&) noexcept;
  ~Generator();

  // Otherwise the first reply does it, once its prompt has been checked.
  void load_weights();
  // `on_text` gets whole characters as they come. `origin` names the prompt in errors.
  Reply reply(const std::string& prompt, const std::function<void(std::string_view)>& on_text = {},
              const std::string& origin = "the prompt");
  void reset();  // Forgets the turns.

 private:
  struct State;
  std::unique_ptr<State> state_;
};

struct PromptFile {
  std::filesystem::path path;  // Records in any format that GRPO reads.
  std::optional<std::string> field_prompt = {};
};

// Answers each record on its own, in batches. `on_answer` gets them in the file's order, on every rank, as JSON objects
// with the record's fields, `generated` and `finish_reason`. A bad record throws once those before it are answered.
void answer(const Settings& settings, const PromptFile& file, const GenerateOptions& options,
            const std::function<void(const std::string& json)>& on_answer);

// For a program that may run on several ranks. Return this from main(): it runs `program`, prints a failure once for
// all ranks, and gives the job's exit code.
int run_program(const std::function<int()>& program);
// Within that: joins the job of mpirun, srun or torchrun, if one started this process. train(), evaluate() and
// answer() then use all its ranks. One that is silent for `timeout_seconds` ends the job.
void join_job(double timeout_seconds = 1800);
int64_t rank();

}  // namespace drover::api
