// Usage: stop_early CONFIG LOSS PROMPT
// Trains until a step's loss is below LOSS, and then evaluates and prompts the result. It also runs under mpirun.
#include <drover/drover.h>

#include <iostream>

namespace api = drover::api;

namespace {

int run(const std::string& config, double wanted_loss, const std::string& prompt) {
  api::join_job();
  if (api::rank() != 0) std::cout.rdbuf(nullptr);
  const api::Settings settings = api::Settings::load(config);
  std::cout << "planned " << api::plan(settings).steps << " steps\n";

  api::Callbacks callbacks;
  callbacks.begin = [](int64_t first_step, int64_t /*steps*/) {
    std::cout << "begin at " << first_step << '\n';
    return api::Next::go_on;
  };
  callbacks.step = [&](const api::Step& step) {
    std::cout << "step " << step.step << ": " << step.loss << '\n';
    return step.loss < wanted_loss ? api::Next::stop : api::Next::go_on;
  };
  callbacks.evaluation = [](int64_t /*step*/, const api::Evaluation& evaluation) {
    std::cout << "evaluation: " << evaluation.loss << '\n';
    return api::Next::go_on;
  };
  callbacks.save = [](int64_t /*step*/, const std::filesystem::path& checkpoint) {
    std::cout << "saved " << checkpoint.filename().string() << '\n';
    return api::Next::go_on;
  };
  callbacks.end = [](const api::Result& result) { std::cout << "end at " << result.last_step << '\n'; };
  const std::string folder = api::train(settings, {true, callbacks}).folder;

  const bool is_adapter = std::filesystem::exists(folder + "/adapter_config.json");
  const api::Settings trained =
      api::Settings::load(config, {is_adapter ? "--lora-model-dir" : "--base-model", folder, "--no-reinit-weights"});
  std::cout << "trained: " << api::evaluate(trained).loss << '\n';
  if (api::rank() == 0) std::cout << api::Generator(trained, {false, 0, 16}).reply(prompt).text << '\n';
  return 0;
}

}  // namespace

int main(int count, char** words) {
  if (count == 4) return api::run_program([&] { return run(words[1], std::stod(words[2]), words[3]); });
  std::cerr << "Usage: stop_early CONFIG LOSS PROMPT\n";
  return 2;
}
