#include "train/trainer.h"

#include <fmt/format.h>

#include <cmath>
#include <cstring>

#include "base/log.h"
#include "base/stop_signals.h"
#include "base/trace.h"
#include "base/words.h"
#include "data/step_share.h"
#include "model/layers/qat.h"
#include "train/evaluation.h"
#include "train/step/images.h"
#include "train/step_profile.h"

namespace drover::train {

namespace {

using Reason = CheckpointKeeper::Reason;

// The metric that says most about an objective, if it has one beside its loss.
std::string headline(const NamedMetrics& extra_metrics, std::string_view separator) {
  for (const auto& [name, value] : extra_metrics) {
    if (name == "reward" || name == "accuracy") return fmt::format("{}{} {:.3f}", separator, name, value);
  }
  return "";
}

std::string describe_scores(const Evaluation& evaluation) {
  constexpr std::string_view prefix = "score/";
  std::string text;
  for (const auto& [name, value] : evaluation.extra_metrics) {
    if (name.starts_with(prefix))
      text += fmt::format("{} {} {:.3f}", text.empty() ? ";" : ",", name.substr(prefix.size()), value);
  }
  return text.empty() ? "" : fmt::format("{} on {} answers", text, evaluation.answers.size());
}

// What the best model has least of. It is NaN for a score that no answer got.
double criterion(const Evaluation& evaluation, const config::OutputConfig& config) {
  if (!config.metric_for_best_model) return evaluation.loss;
  const double score = evaluation.fields().value(*config.metric_for_best_model, double{NAN});
  return *config.greater_is_better ? -score : score;
}

}  // namespace

Trainer::Trainer(const Parts& parts, const checkpoint::RunState& start)
    : parts_(parts),
      config_(parts.objective.model().run_config()),
      job_(parts.objective.model().job()),
      cadence_(config_, parts.sequences.steps(), parts.sequences.steps_per_epoch()),
      state_(start),
      first_step_(start.step),
      progress_("Training", parts.sequences.steps(), 0, start.step) {}

int64_t Trainer::run() {
  try {
    return run_steps();
  } catch (const StepFailure& failure) {
    throw RunError(fmt::format("{}. {} {}.", failure.what(), save_after_failure(), failure.remedy()));
  }
}

int64_t Trainer::run_steps() {
  announce(parts_.events.begin, first_step_ + 1, parts_.sequences.steps());
  for (;;) {
    evaluate_if_due();
    save_if_due();
    stop_if_signalled();
    if (const std::optional<std::string> reason = ending()) {
      if (!reason->empty()) log_info(fmt::format("Stopping after step {}: {}", state_.step, *reason));
      return finish();
    }
    parts_.checkpoints.save_if_overdue(state_);
    if (config_.profile_step == state_.step + 1) {
      profile_step(parts_.objective.model(), [&] { take_step(); });
    } else {
      take_step();
    }
  }
}

data::StepSequences Trainer::fetch_sequences(int64_t step) {
  const TraceSpan span(SpanKind::wait, "data");
  if (parts_.sequences.plan() != nullptr) return parts_.sequences.of_step(step);
  const comm::Group& world = job_.world();
  std::optional<std::string> problem;
  bool is_bad_data = false;
  try {
    if (world.leads()) parts_.sequences.of_step(step);
  } catch (const InputError& error) {
    problem = error.what();
    is_bad_data = true;
  } catch (const RunError& error) {
    problem = error.what();
  }
  if (!world.any(problem.has_value())) return share_streamed(step);

  const std::string saved = save_after_failure();
  if (!problem) world.barrier();  // The first rank ends the job, with the cause.
  if (!is_bad_data) throw RunError(fmt::format("{} {}", problem.value_or(""), saved));
  throw InputError({}, fmt::format("{} {}", *problem, saved.substr(0, saved.size() - 1)),
                   "To resume, keep the records before this one as they are, and add --auto-resume-from-checkpoints "
                   "--mended-data-files FILE");
}

// The first rank alone reads and tokenizes a stream. It sends each other rank the sequences that it trains on.
data::StepSequences Trainer::share_streamed(int64_t step) {
  if (!job_.world().leads()) {
    received_ = data::parse_share(job_.world().scatter({}));
    return {received_.samples, received_.sequences};
  }
  data::StepSequences all = parts_.sequences.of_step(step);
  const comm::Mesh& mesh = parts_.objective.model().choices().mesh;
  job_.world().scatter([&](int64_t rank) {
    return data::serialise_share(
        all.samples, all.sequences,
        even_split(std::ssize(all.sequences), mesh.data_ranks(), mesh.data_index(mesh.coordinates(rank))));
  });
  // On a CPU, that work would only take cores from the step.
  if (!parts_.objective.model().device().is_cpu()) parts_.sequences.look_past(step);
  return all;
}

void Trainer::take_step() {
  const Stopwatch clock;
  const int64_t step = state_.step + 1;
  job_.set_step(step);
  job_.now_doing("starting the step");
  const data::StepSequences sequences = fetch_sequences(step);
  if (const data::BatchPlan* plan = parts_.sequences.plan())
    look_ahead_at_images(parts_.objective.model(), sequences.samples, *plan, step);
  StepMetrics metrics = parts_.objective.take_step(step, sequences, parts_.lr_schedule.learning_rate(step));
  metrics.step = step;
  if (config_.fp16) metrics.extra_metrics.emplace_back("loss_scale", parts_.objective.model().loss_scale().value());
  metrics.epoch = static_cast<double>(step) / static_cast<double>(parts_.sequences.steps_per_epoch());
  metrics.learning_rate = parts_.lr_schedule.learning_rate(step);
  metrics.flops /= static_cast<double>(job_.world().size());
  parts_.sequences.finish_step();
  parts_.objective.count_step();
  state_.step = step;
  state_.is_evaluated = false;

  metrics.peak_memory_bytes =
      std::llround(job_.world().max(static_cast<double>(parts_.objective.model().peak_memory_bytes())));
  metrics.step_time = clock.seconds();
  if (parts_.metrics != nullptr) report(metrics);
  announce(parts_.events.step, metrics);
  watch_loss(metrics.loss);
}

void Trainer::report(const StepMetrics& metrics) {
  const int64_t step = metrics.step;
  const bool logged = step % config_.logging_steps == 0 || step == parts_.sequences.steps();
  unlogged_ = logged ? std::nullopt : std::optional(metrics);
  if (logged) parts_.metrics->add(metrics);
  if (logged || stderr_is_terminal()) {
    progress_.update(step,
                     fmt::format("{}/{}  loss {:.4f}{}  {:.0f} tokens/s", step, parts_.sequences.steps(), metrics.loss,
                                 headline(metrics.extra_metrics, "  "), metrics.tokens_per_second()));
  }
}

void Trainer::watch_loss(double loss) {
  state_.high_losses = loss > config_.loss_watchdog_threshold.value_or(loss) ? state_.high_losses + 1 : 0;
  if (state_.high_losses < config_.loss_watchdog_patience) return;
  state_.high_losses = 0;
  throw StepFailure(
      fmt::format(
          "The loss is {:.4f} at step {}, and has been above `loss_watchdog_threshold` for {} in a row", loss,
          state_.step,
          config_.loss_watchdog_patience == 1 ? "1 step" : fmt::format("{} steps", config_.loss_watchdog_patience)),
      divergence_remedy);
}

std::string Trainer::save_after_failure() {
  try {
    return fmt::format("The run is saved in {}.", parts_.checkpoints.save(state_, Reason::failure).string());
  } catch (const RunError& error) {
    return fmt::format("Saving failed too: {}", error.what());
  }
}

std::optional<double> Trainer::evaluate_step() {
  if (state_.is_evaluated || parts_.data.evaluation.empty()) return std::nullopt;
  const std::optional<Evaluation> evaluation = evaluate(parts_.objective, parts_.data.evaluation);
  if (!evaluation) return std::nullopt;
  state_.is_evaluated = true;
  if (parts_.metrics != nullptr) parts_.metrics->add(state_.step, *evaluation);
  log_info(fmt::format("Evaluation at step {}: loss {:.4f}{} on {} tokens{}", state_.step, evaluation->loss,
                       headline(evaluation->extra_metrics, ", "), format_count(evaluation->tokens),
                       describe_scores(*evaluation)));
  for (const Evaluation& dataset : evaluation->datasets) {
    log_info(fmt::format("  {}: loss {:.4f} on {} tokens", dataset.name, dataset.loss, format_count(dataset.tokens)));
  }
  announce(parts_.events.evaluation, state_.step, *evaluation);
  return criterion(*evaluation, config_);
}

void Trainer::evaluate_if_due() {
  const std::optional<double> loss = cadence_.evaluates_after(state_.step) ? evaluate_step() : std::nullopt;
  // A loss from before QAT's fake quantisation starts is lower for that reason alone.
  if (!loss || (config_.qat.is_on() && !model::Qat(config_.qat).in_step(state_.step).is_on())) return;
  ++state_.evaluations_since_best;
  if (!(*loss < state_.best_eval_loss.value_or(INFINITY))) return;
  state_.best_eval_loss = loss;
  state_.best_step = state_.step;
  state_.evaluations_since_best = 0;
}

void Trainer::save_if_due() {
  const bool is_best = state_.best_eval_loss && state_.best_step == state_.step;
  if ((state_.step > first_step_ && cadence_.saves_after(state_.step)) ||
      (is_best && config_.save_strategy == config::SaveStrategy::best)) {
    parts_.checkpoints.save(state_, Reason::asked);
  } else if (is_best && config_.load_best_model_at_end) {
    parts_.checkpoints.save(state_, Reason::best);
  }
}

void Trainer::stop_if_signalled() {
  const auto signal = static_cast<int>(job_.world().max(pending_stop_signal()));
  if (signal == 0) return;
  const fs::path folder = parts_.checkpoints.save(state_, Reason::asked);
  throw StoppedBySignal(
      signal,
      fmt::format("Stopped by signal {} ({}) after step {}. To resume from {}, add --auto-resume-from-checkpoints.",
                  signal, ::strsignal(signal), state_.step, folder.string()));
}

std::optional<std::string> Trainer::ending() {
  if (state_.step == parts_.sequences.steps()) return "";
  if (is_asked_to_stop_) return "a callback has asked for it";
  if (config_.target_eval_loss && state_.best_eval_loss && *state_.best_eval_loss <= *config_.target_eval_loss) {
    return "the evaluation loss has reached `target_eval_loss`";
  }
  if (config_.early_stopping_patience && state_.evaluations_since_best >= *config_.early_stopping_patience) {
    return fmt::format("`early_stopping_patience` has run out, and {} at step {}",
                       config_.metric_for_best_model ? fmt::format("`{}` was best", *config_.metric_for_best_model)
                                                     : "the evaluation loss was lowest",
                       state_.best_step);
  }
  // Each launch takes a step, or a run whose loading takes all the time would never advance.
  is_out_of_time_ = config_.training_time && state_.step > first_step_ &&
                    job_.world().any(parts_.since_launch.seconds() >= *config_.training_time);
  return is_out_of_time_ ? std::optional<std::string>("`training_time` is over") : std::nullopt;
}

int64_t Trainer::finish() {
  if (unlogged_) parts_.metrics->add(*unlogged_);
  parts_.sequences.log_summary();
  // Without this checkpoint, another launch would take the run for unfinished and replace its result.
  const bool may_be_resumed = config_.auto_resume_from_checkpoints && config_.save_strategy != config::SaveStrategy::no;
  // Time may be short, so it comes first. It then resumes as if this evaluation had never been.
  if (is_out_of_time_ || is_asked_to_stop_ || cadence_.saves_periodically() || may_be_resumed ||
      parts_.checkpoints.keeps_any()) {
    parts_.checkpoints.save(state_, Reason::asked);
  }
  const std::optional<double> loss = config_.evaluate_in_training ? evaluate_step() : std::nullopt;
  stop_if_signalled();
  const bool earlier_is_better = state_.best_eval_loss && !(loss && *loss < *state_.best_eval_loss);
  return config_.load_best_model_at_end && earlier_is_better ? state_.best_step : state_.step;
}

}  // namespace drover::train
