// drover preprocess
#include <drover/drover.h>

#include <unistd.h>

#include <iostream>

#include "backend/backend.h"
#include "base/log.h"
#include "cli/verbs.h"
#include "data/inspect.h"
#include "data/sequence_source.h"
#include "data/shard_writing.h"
#include "data/summary.h"
#include "data/training_sequences.h"
#include "train/setup/data_checks.h"
#include "train/setup/untrainable_tokens.h"

namespace drover::cli {
namespace {

void refuse_to_overwrite_input(const config::Config& config, const fs::path& dump) {
  std::vector<std::string> inputs = {config.file, config.chat_template_jinja.value_or("")};
  for (const auto* datasets : {&config.training_datasets(), &config.test_datasets}) {
    for (const config::DatasetConfig& dataset : *datasets) {
      if (data::is_on_hub(dataset)) continue;
      for (const data::DataFile& file : data::all_files(data::find_data_files(dataset))) inputs.push_back(file.name);
    }
  }
  if (fs::is_regular_file(dump) && data::is_among(dump, inputs)) {
    throw InputError({"--dump"}, dump.string() + " is one of the run's inputs", "Name another file");
  }
}

// Dumps, shows and sums up the training samples as they come.
class Survey {
 public:
  Survey(const Arguments& arguments, const data::DataContext& context)
      : context_(context), summary_(context.config), to_show_(arguments.debug ? arguments.debug_samples : 0) {
    if (arguments.dump) dump_.emplace(*arguments.dump, context.config);
  }

  int64_t add_prepared(const data::PreparedData& data) {
    const data::TrainingSequences sequences(context_, data.train, std::nullopt);
    add(data.train, std::ssize(sequences.plan()->sequences()));
    summary_.add(data.tally);
    log_info(sequences.describe());
    return sequences.steps();
  }

  // A stream may be all but endless, so only a dump reads it whole.
  int64_t add_stream() {
    const config::Config& config = context_.config;
    for (const config::DatasetConfig& entry : config.training_datasets()) {
      constexpr int64_t most_windows = 10;
      int64_t windows = 0;
      summary_.add(data::read_one_pass(
          context_, entry, data::training_sequence_options(config), [&](const data::SequenceBuffer& buffer) {
            add(buffer.set.samples, std::ssize(buffer.set.sequences));
            if (dump_ || ++windows < most_windows || buffer.ends_pass) return true;
            log_note(entry.path + " is streamed, so only its start is read and counted. --dump reads it all");
            return false;
          }));
    }
    return config.max_steps.value();
  }

  void report(int64_t steps) const {
    if (to_show_ > 0)
      std::cout << data::show_samples(shown_, context_.config.data_kind(), context_.codec, to_show_,
                                      ::isatty(STDOUT_FILENO) == 1)
                << '\n';
    // A dump to standard output stays plain JSON lines.
    (dump_ && dump_->is_standard_output() ? std::cerr : std::cout) << summary_.text(steps);
  }

 private:
  void add(const data::SampleSet& samples, int64_t sequences) {
    summary_.add(samples, sequences);
    if (dump_) dump_->add(samples);
    for (int64_t index = 0; index < samples.size() && shown_.size() < to_show_; ++index) shown_.add(samples[index]);
  }

  const data::DataContext& context_;
  data::DataSummary summary_;
  std::optional<data::SampleDump> dump_;
  int64_t to_show_;
  data::SampleSet shown_;
};

}  // namespace

void run_preprocess(const Arguments& arguments) {
  const config::Config config = api::Settings::load(arguments.target, arguments.keys).internals();
  if (config.training_datasets().empty()) {
    throw InputError(config.place_of("datasets"), "there is no data to prepare", "Add `datasets: [{path: FILE}]`");
  }
  if (arguments.shards && config.data_kind() != config::DataKind::texts) {
    throw InputError({"--shards"}, "token shards hold plain text, and this is alignment data", "Use --dump");
  }
  if (arguments.dump) refuse_to_overwrite_input(config, *arguments.dump);
  const checkpoint::ModelSource source(config);
  const data::DataContext context = train::data_context(source);
  if (arguments.shards) {
    backend::apply_thread_count(config);
    return data::write_shards(context, {*arguments.shards, arguments.shard_tokens, arguments.overwrite});
  }
  const data::PreparedData data = train::prepare_data_for(source);
  train::warn_of_untrainable_tokens(source, nullptr, data.train);
  Survey survey(arguments, context);
  survey.report(config.streams() ? survey.add_stream() : survey.add_prepared(data));
}

}  // namespace drover::cli
