// drover preprocess
#include <drover/drover.h>

#include <unistd.h>

#include <iostream>

#include "base/log.h"
#include "cli/verbs.h"
#include "data/inspect.h"
#include "data/row_source.h"
#include "data/shard_writing.h"
#include "data/summary.h"
#include "data/training_rows.h"
#include "ops/backend.h"
#include "run/data_checks.h"
#include "run/untrainable_tokens.h"

namespace drover::cli {
namespace {

void refuse_to_overwrite_input(const Config& config, const fs::path& dump) {
  std::vector<std::string> inputs = {config.file, config.chat_template_jinja.value_or("")};
  for (const auto* datasets : {&config.training_datasets(), &config.test_datasets}) {
    for (const DatasetConfig& dataset : *datasets) {
      if (is_on_hub(dataset)) continue;
      for (const DataFile& file : all_files(find_data_files(dataset))) inputs.push_back(file.name);
    }
  }
  if (fs::is_regular_file(dump) && is_among(dump, inputs)) {
    throw InputError({"--dump"}, dump.string() + " is one of the run's inputs", "Name another file");
  }
}

// Dumps, shows and sums up the training samples as they come.
class Survey {
 public:
  Survey(const Arguments& arguments, const DataContext& context)
      : context_(context), summary_(context.config), to_show_(arguments.debug ? arguments.debug_samples : 0) {
    if (arguments.dump) dump_.emplace(*arguments.dump, context.config);
  }

  int64_t add_prepared(const PreparedData& data) {
    const TrainingRows rows(context_, data.train, std::nullopt);
    add(data.train, std::ssize(rows.plan()->rows()));
    summary_.add(data.tally);
    log_info(rows.describe());
    return rows.steps();
  }

  // A stream may be all but endless, so only a dump reads it whole.
  int64_t add_stream() {
    const Config& config = context_.config;
    for (const DatasetConfig& entry : config.training_datasets()) {
      constexpr int64_t most_windows = 10;
      int64_t windows = 0;
      summary_.add(read_one_pass(context_, entry, training_row_options(config), [&](const RowWindow& window) {
        add(window.set.samples, std::ssize(window.set.rows));
        if (dump_ || ++windows < most_windows || window.ends_pass) return true;
        log_note(entry.path + " is streamed, so only its start is read and counted. --dump reads it all");
        return false;
      }));
    }
    return config.max_steps.value();
  }

  void report(int64_t steps) const {
    if (to_show_ > 0)
      std::cout << show_samples(shown_, context_.config.data_kind(), context_.codec, to_show_,
                                ::isatty(STDOUT_FILENO) == 1)
                << '\n';
    // A dump to standard output stays plain JSON lines.
    (dump_ && dump_->is_standard_output() ? std::cerr : std::cout) << summary_.text(steps);
  }

 private:
  void add(const SampleSet& samples, int64_t rows) {
    summary_.add(samples, rows);
    if (dump_) dump_->add(samples);
    for (int64_t index = 0; index < samples.size() && shown_.size() < to_show_; ++index) shown_.add(samples[index]);
  }

  const DataContext& context_;
  DataSummary summary_;
  std::optional<SampleDump> dump_;
  int64_t to_show_;
  SampleSet shown_;
};

}  // namespace

void run_preprocess(const Arguments& arguments) {
  const Config config = api::Settings::load(arguments.target, arguments.keys).internals();
  if (config.training_datasets().empty()) {
    throw InputError(config.place_of("datasets"), "there is no data to prepare", "Add `datasets: [{path: FILE}]`");
  }
  if (arguments.shards && config.data_kind() != DataKind::texts) {
    throw InputError({"--shards"}, "token shards hold plain text, and this is alignment data", "Use --dump");
  }
  if (arguments.dump) refuse_to_overwrite_input(config, *arguments.dump);
  const Blueprint blueprint(config);
  const DataContext context = data_context(blueprint);
  if (arguments.shards) {
    ops::apply_thread_count(config);
    return write_shards(context, {*arguments.shards, arguments.shard_tokens, arguments.overwrite});
  }
  const PreparedData data = prepare_data_for(blueprint);
  warn_of_untrainable_tokens(blueprint, nullptr, data.train);
  Survey survey(arguments, context);
  survey.report(config.streams() ? survey.add_stream() : survey.add_prepared(data));
}

}  // namespace drover::cli
