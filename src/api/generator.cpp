// api::Generator
#include <cmath>

#include "api/process.h"
#include "api/settings.h"
#include "base/log.h"
#include "engine/generation/dialogue.h"
#include "train/step/loaded_model.h"

namespace drover::api {
namespace {

config::Config generating_config(const Settings& settings, const GenerateOptions& options) {
  if (!std::isfinite(options.temperature) || options.temperature < 0 || options.max_new_tokens < 1)
    throw InputError({}, "the temperature is not a number of at least 0, or no new token is allowed",
                     "Change the options");
  config::Config config = for_inference(settings);
  if (config.scores_text()) {
    throw InputError(config.place_of(config.reward_model ? "reward_model" : "process_reward_model"),
                     "a reward model outputs scores, not text",
                     "Use `drover evaluate`, or generate with a language model");
  }
  log_info("Generating with " + describe_weights(config));
  return config;
}

const data::TextCodec& codec_of(const checkpoint::ModelSource& source) {
  if (source.codec() != nullptr) return *source.codec();
  throw InputError({source.config().base_model}, "the model has no tokenizer", "Give one with --tokenizer-config");
}

}  // namespace

struct Generator::State {
  State(const Settings& settings, const GenerateOptions& options)
      : config(generating_config(settings, options)),
        source(config),
        dialogue(source.spec(), codec_of(source), options.chat,
                 {options.max_new_tokens, {options.temperature}, source.stop_tokens()}, config.seed) {}

  config::Config config;
  checkpoint::ModelSource source;
  engine::Dialogue dialogue;
  comm::Job alone;
  std::unique_ptr<train::LoadedModel> model;
};

Generator::Generator(const Settings& settings, const GenerateOptions& options)
    : state_(with_public_errors([&] { return std::make_unique<State>(settings, options); })) {}

Generator::Generator(Generator&&) noexcept = default;
Generator& Generator::operator=(Generator&&) noexcept = default;
Generator::~Generator() = default;

void Generator::load_weights() {
  if (state_->model) return;
  if (state_->config.memory_limit || state_->config.offload_params == config::Toggle::on)
    log_note("generation keeps the whole model in memory, whatever `memory_limit` and `offload_params` say");
  state_->model = with_public_errors([&] {
    auto model =
        std::make_unique<train::LoadedModel>(state_->source, state_->alone, train::LoadedModel::Use::inference);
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
        state_->dialogue.reply(state_->model->engine(), state_->model->shard(), [&](std::string_view text) {
          reply.text += text;
          if (on_text) on_text(text);
        });
    return reply;
  });
}

}  // namespace drover::api
