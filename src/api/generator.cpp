// api::Generator
#include <cmath>

#include "api/process.h"
#include "api/settings.h"
#include "base/log.h"
#include "generate/dialogue.h"
#include "run/loaded_model.h"

namespace drover::api {
namespace {

Config generating_config(const Settings& settings, const GenerateOptions& options) {
  if (!std::isfinite(options.temperature) || options.temperature < 0 || options.max_new_tokens < 1)
    throw InputError({}, "the temperature is not a number of at least 0, or no new token is allowed",
                     "Change the options");
  Config config = for_inference(settings);
  if (config.scores_text()) {
    throw InputError(config.place_of(config.reward_model ? "reward_model" : "process_reward_model"),
                     "a reward model gives scores and no text",
                     "Use `drover evaluate`, or generate with a language model");
  }
  log_info("Generating with " + describe_weights(config));
  return config;
}

const TextCodec& codec_of(const Blueprint& blueprint) {
  if (blueprint.codec() != nullptr) return *blueprint.codec();
  throw InputError({blueprint.config().base_model}, "the model has no tokenizer", "Give one with --tokenizer-config");
}

}  // namespace

struct Generator::State {
  State(const Settings& settings, const GenerateOptions& options)
      : config(generating_config(settings, options)),
        blueprint(config),
        dialogue(blueprint.description(), codec_of(blueprint), options.chat,
                 {options.max_new_tokens, {options.temperature}, blueprint.stop_tokens()}, config.seed) {}

  Config config;
  Blueprint blueprint;
  Dialogue dialogue;
  Job alone;
  std::unique_ptr<LoadedModel> model;
};

Generator::Generator(const Settings& settings, const GenerateOptions& options)
    : state_(with_public_errors([&] { return std::make_unique<State>(settings, options); })) {}

Generator::Generator(Generator&&) noexcept = default;
Generator& Generator::operator=(Generator&&) noexcept = default;
Generator::~Generator() = default;

void Generator::load_weights() {
  if (state_->model) return;
  if (state_->config.memory_limit || state_->config.offload_params == Toggle::on)
    log_note("generation keeps the whole model in memory, whatever `memory_limit` and `offload_params` say");
  state_->model = with_public_errors([&] {
    auto model = std::make_unique<LoadedModel>(state_->blueprint, state_->alone, LoadedModel::Use::inference);
    model->load();
    return model;
  });
}

Reply Generator::reply(const std::string& prompt, const std::function<void(std::string_view)>& on_text,
                       const std::string& origin) {
  return with_public_errors([&] {
    state_->dialogue.ask(prompt, {origin});
    load_weights();
    Reply reply;
    reply.is_finished =
        state_->dialogue.reply(state_->model->engine(), state_->model->share(), [&](std::string_view text) {
          reply.text += text;
          if (on_text) on_text(text);
        });
    return reply;
  });
}

}  // namespace drover::api
