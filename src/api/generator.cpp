// api::Generator and api::answer
#include <fmt/format.h>

#include <cmath>

#include "api/process.h"
#include "api/settings.h"
#include "base/json.h"
#include "base/log.h"
#include "base/progress.h"
#include "base/words.h"
#include "data/questions.h"
#include "data/training_sequences.h"
#include "engine/generation/dialogue.h"
#include "train/plan_report.h"
#include "train/setup/identity.h"
#include "train/setup/job_setup.h"
#include "train/step/completions.h"

namespace drover::api {
namespace {

kernels::SamplingOptions sampling_of(const GenerateOptions& options) {
  return {options.temperature, options.top_k, options.top_p, options.min_p};
}

config::Config generating_config(const Settings& settings, const GenerateOptions& options) {
  if (!std::isfinite(options.temperature) || options.temperature < 0 || options.max_new_tokens < 1)
    throw InputError({}, "the temperature is not a number of at least 0, or no new token is allowed",
                     "Change the options");
  if (options.top_k < 0 || !(options.top_p > 0 && options.top_p <= 1 && options.min_p >= 0 && options.min_p <= 1))
    throw InputError({}, "top-k is below 0, or top-p or min-p is not a share", "Change the options");
  if (options.temperature == 0 && (options.top_k > 1 || options.top_p < 1 || options.min_p > 0))
    log_note("top-k, top-p and min-p have no effect on greedy decoding. Set a temperature above 0");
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

// Only the model and its layout are of use. The batch size is that of the prompts that are read at once.
config::Config answering_config(config::Config config, const GenerateOptions& options, const comm::Job& job) {
  constexpr int64_t most_prompts_per_pass = 8;
  config.reset<config::ObjectiveConfig>();
  config.reset<config::DataConfig>();
  config.eval_max_new_tokens = options.max_new_tokens;
  if (job.world().size() == 1) leave_out_layout(config);
  train::settle_config(job, config);
  config.global_batch_size = most_prompts_per_pass * job.world().size();
  config.set_micro_batch_size(1);
  config.micro_batch_is_open = true;
  return config;
}

// A round is several batches, so that most sequences that end early are replaced.
void answer_in_rounds(const train::LoadedModel& model, const data::SampleSet& questions, const GenerateOptions& options,
                      const std::function<void(const std::string&)>& on_answer) {
  constexpr int64_t batches_per_round = 4;
  constexpr double seconds_between_lines = 10;
  const train::Decoding decoding{options.max_new_tokens, sampling_of(options), model.choices().answer_batch_size};
  const int64_t round = batches_per_round * decoding.batch_size * model.choices().mesh.data_ranks();
  Progress progress("Answering", questions.size(), seconds_between_lines);
  int64_t cut_off = 0;
  for (int64_t done = 0; done < questions.size();) {
    model.job().now_doing("answering");
    std::vector<engine::Request> requests;
    for (int64_t index = done; index < std::min(done + round, questions.size()); ++index)
      requests.push_back({questions[index].ids, engine::random_for(model.run_config().seed, questions[index].ids),
                          questions.images(index)});
    for (const engine::Completion& completion : train::complete(model, requests, decoding)) {
      Json line = Json::parse(questions[done++].record).at("fields");
      line["generated"] = train::text_of(model, completion, false);
      line["finish_reason"] = completion.is_finished ? "stop" : "length";
      cut_off += completion.is_finished ? 0 : 1;
      on_answer(json_line(line));
    }
    progress.update(done, fmt::format("{}/{} records", done, questions.size()));
  }
  if (cut_off > 0)
    log_note(fmt::format("{} of {} answers are cut off at --max-new-tokens, or at the model's last position",
                         format_count(cut_off), format_count(questions.size())));
}

void answer_on(const comm::Job& job, const config::Config& given, const PromptFile& file,
               const GenerateOptions& options, const std::function<void(const std::string&)>& on_answer) {
  if (!options.images.empty())
    throw InputError({"--image"}, "a file's records name their own images", "Give each record an `images` field");
  config::Config config = answering_config(given, options, job);
  config.chat_template_date = given.chat_template_date;
  train::PreparedRun run(config, job, data::Purpose::evaluation);
  const checkpoint::ModelSource& source = *run.source;
  const data::TextCodec& codec = codec_of(source);
  const data::FileQuestions read = data::read_questions(
      {given, &codec, source.spec().vocab_size}, {file.path, options.chat, options.system, file.field_prompt},
      [&](const data::Sample& prompt) {
        engine::check_prompt(source.spec(), codec.tokenizer, prompt.ids, prompt.place);
      });
  if (read.failure)
    log_warning(
        fmt::format("a record is bad, so only the {} before it are answered", format_count(read.samples.size())));
  if (job.world().size() > 1)
    train::require_same(job, train::fingerprint_of(data::fingerprint_by_file(read.samples)), "the input");
  run.data.questions = read.samples;
  if (run.data.has_images()) run.source->add_vision_tower();
  const train::RunPlan plan = train::plan_evaluation(run, job);
  train::require_fit(plan);
  train::log_plan(plan);
  train::explain_gpu_exhaustion(plan, [&] {
    train::LoadedModel model(*run.source, job, train::LoadedModel::Use::inference, plan.fit);
    model.load();
    answer_in_rounds(model, read.samples, options, on_answer);
  });
  if (read.failure) std::rethrow_exception(read.failure);
}

}  // namespace

void answer(const Settings& settings, const PromptFile& file, const GenerateOptions& options,
            const std::function<void(const std::string&)>& on_answer) {
  with_public_errors([&] { answer_on(process_job(), generating_config(settings, options), file, options, on_answer); });
}

struct Generator::State {
  State(const Settings& settings, const GenerateOptions& options)
      : config(generating_config(settings, options)),
        source(config),
        dialogue(source.spec(), codec_of(source), options.chat || !options.system.empty() || !options.images.empty(),
                 options.system, options.images, {options.max_new_tokens, sampling_of(options), source.stop_tokens()},
                 config.seed) {
    if (!options.images.empty()) source.add_vision_tower();
  }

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

void Generator::reset() { state_->dialogue.reset(); }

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
