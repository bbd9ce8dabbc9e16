// The rules across the keys of data and order.
#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "config/resolve.h"
#include "config/split.h"

namespace drover::config {
namespace {

void lift_dataset_templates(Config& c, Findings& findings) {
  for (auto* list : {&c.datasets, &c.pretraining_dataset, &c.test_datasets, &c.trl.ptx_datasets}) {
    if (list == &c.trl.ptx_datasets && c.rl != RlKind::ppo) continue;
    for (DatasetConfig& dataset : *list) {
      const std::optional<std::string> name = std::exchange(dataset.chat_template, std::nullopt);
      // Axolotl gives each dataset `tokenizer_default`, which there means the top level's.
      if (!name || name == "tokenizer_default") continue;
      if (c.chat_template.value_or(*name) != name) {
        findings.refuse(dataset.place,
                        fmt::format("the dataset's `chat_template` differs from `{}` at {}", *c.chat_template,
                                    c.place_of("chat_template").str()),
                        "Choose one: all datasets share a template");
      }
      c.chat_template = name;
      c.places.emplace("chat_template", dataset.place);
    }
  }
}

void resolve_template(Config& c, Findings& findings) {
  lift_dataset_templates(c, findings);
  if (c.chat_template == "jinja" && !c.is_set("chat_template_jinja")) {
    findings.refuse(c.place_of("chat_template"), "`chat_template: jinja` has no template",
                    "Give its text or file in `chat_template_jinja`");
  }
  if (c.chat_template && c.chat_template != "jinja" && c.chat_template_jinja) {
    refuse_both(c, "chat_template", "chat_template_jinja", "Remove one, or write `chat_template: jinja`", findings);
  }
  if (c.chat_template == "jinja" || c.chat_template == "tokenizer_default") c.chat_template.reset();
}

void check_stream(const Config& c, Findings& findings) {
  const char* key = c.pretraining_dataset.empty() ? "streaming" : "pretraining_dataset";
  if (!c.pretraining_dataset.empty() && !c.datasets.empty()) {
    refuse_both(c, key, "datasets", "List all training data under one of them", findings);
  }
  if (!c.max_steps) {
    findings.refuse(c.place_of(key), fmt::format("`{}` has no end, so it needs `max_steps`", key),
                    "Set `max_steps` to the length of the run");
  }
  if (c.val_set_size > 0) {
    refuse_both(c, "val_set_size", key,
                "List evaluation data under `test_datasets`. To hold out the stream's start, give `max_samples` there "
                "and `skip` here",
                findings);
  }
}

void check_dataset(const Config& c, const DatasetConfig& dataset, Findings& findings) {
  if (c.train_on_inputs && dataset.roles_to_train != DatasetConfig().roles_to_train) {
    findings.note(dataset.place, "`roles_to_train` has no effect with `train_on_inputs`");
  }
  const bool is_streamed = c.streams() && !dataset.is_for_evaluation;
  const std::vector<SplitPart> parts = parse_split(dataset.split.value_or("")).value_or(std::vector<SplitPart>());
  if (dataset.type == DatasetType::tokens) {
    if (!is_streamed && !dataset.is_for_evaluation) {
      findings.refuse(dataset.place, "`type: tokens` is only streamed", "List the shards under `pretraining_dataset`");
    }
    if (std::ranges::any_of(parts, [](const SplitPart& part) { return part.from || part.to; })) {
      findings.refuse(dataset.place, "token shards cannot be sliced", "Choose shards with the pattern in `path`");
    }
  } else if (is_streamed && std::ranges::any_of(parts, &SplitPart::needs_count)) {
    findings.refuse(dataset.place,
                    "a stream's length is unknown, so `split` cannot use percentages or count from its end",
                    "Slice it by numbers of records, as in `train[:100000]`");
  }
}

void check_pose(const Config& c, Findings& findings) {
  if (c.pose_max_context_len < c.sequence_len || c.pose_max_context_len > std::numeric_limits<int32_t>::max()) {
    findings.refuse(
        c.place_of(c.is_set("pose_max_context_len") ? "pose_max_context_len" : "use_pose"),
        fmt::format("`pose_max_context_len` is {}, and `sequence_len` {}", c.pose_max_context_len, c.sequence_len),
        "Set it to the context that the model is to learn, from `sequence_len` up and below 2^31");
  }
}

}  // namespace

void resolve_data(Draft& c, Findings& findings) {
  if (c.val_set_size > 0 && !c.test_datasets.empty()) {
    refuse_both(c, "val_set_size", "test_datasets", "Keep one source of evaluation data", findings);
  }
  if (c.min_sample_len > c.sequence_len) {
    findings.refuse(c.place_of("min_sample_len"),
                    fmt::format("`min_sample_len` is above `sequence_len`, {}", c.sequence_len),
                    "Lower it, or no sample is kept");
  }
  if (c.group_by_length && c.curriculum_sampling) {
    refuse_both(c, "group_by_length", "curriculum_sampling", "Keep one order", findings);
  }
  resolve_template(c, findings);
  if (c.streams()) check_stream(c, findings);
  if (c.use_pose) check_pose(c, findings);
  for (const auto* list : {&c.datasets, &c.pretraining_dataset, &c.test_datasets}) {
    for (const DatasetConfig& dataset : *list) check_dataset(c, dataset, findings);
  }
}

}  // namespace drover::config
