// The keys of data, of a dataset, and of the order of sequences.
#include <fmt/format.h>

#include <algorithm>

#include "config/alpaca.h"
#include "config/fields.h"
#include "config/keys.h"
#include "config/preference_types.h"
#include "config/split.h"
#include "config/template_names.h"
#include "config/yaml_reader.h"

namespace drover::config {
namespace {

// For a dataset's entry and for its custom prompt, which both have these.
Table alignment_field_keys(auto& owner) {
  return {
      {"field_prompt", text(owner.field_prompt), "The field with the prompt."},
      {"field_chosen", text(owner.field_chosen), "The field with the chosen reply. Unset: `chosen`."},
      {"field_rejected", text(owner.field_rejected), "The field with the rejected reply. Unset: `rejected`."},
      {"field_completion", text(owner.field_completion),
       "The field with the answer, or with KTO's reply. Unset: `completion`."},
      {"field_label", text(owner.field_label), "The field that says whether KTO's reply is desirable. Unset: `label`."},
  };
}

Table alignment_format_keys(CustomPrompt& prompt) {
  return {
      {"prompt_format", text(prompt.prompt_format),
       "The format of the prompt in alignment data, with `{prompt}` and `{system}`."},
      {"chosen_format", text(prompt.chosen_format), "The format of the chosen reply, with `{chosen}` in it."},
      {"rejected_format", text(prompt.rejected_format), "The format of the rejected reply, with `{rejected}` in it."},
      {"completion_format", text(prompt.completion_format), "The format of KTO's reply, with `{completion}` in it."},
  };
}

Table custom_prompt_keys(CustomPrompt& prompt) {
  Table table = {
      {"system_prompt", text(prompt.system_prompt), "The system prompt for records that have none."},
      {"system_format", keeping_empty_text(text(prompt.system_format)), "The format of the system prompt."},
      {"field_system", text(prompt.field_system), "The field with the system prompt."},
      {"field_instruction", text(prompt.field_instruction), "The field with the instruction."},
      {"field_input", text(prompt.field_input), "The field with the input."},
      {"field_output", text(prompt.field_output), "The field with the answer, which is trained."},
      {"format", keeping_empty_text(text(prompt.format)),
       "The format of the prompt, with `{instruction}` and `{input}` in it."},
      {"no_input_format", keeping_empty_text(text(prompt.no_input_format)),
       "The format of the prompt for records without an input."},
  };
  append(table, "", alignment_field_keys(prompt));
  append(table, "", alignment_format_keys(prompt));
  return table;
}

Field dataset_type(DatasetConfig& dataset) {
  const Field named =
      choice(dataset.type,
             {"auto", "chat_template sharegpt", "alpaca", "completion", "input_output", "pretrain", "tokens",
              "stepwise_supervised"},
             {"*",
              "Use `chat_template` (which reads ShareGPT data too), `alpaca`, `completion`, `input_output` or a custom "
              "prompt; for alignment data, `chat_template` or no `type`"});
  const Field custom = nested_mapping(custom_prompt_keys(dataset.custom));
  const auto read = [&dataset, named, custom](const Value& written, Findings& findings) {
    const Value value = expanded(written, findings);
    if (const auto prompt = value.text.starts_with("alpaca:") ? alpaca_prompt(value.text.substr(7)) : std::nullopt) {
      dataset.type = DatasetType::custom;
      dataset.custom = *prompt;
      return;
    }
    if (is_preference_type(value.text)) {
      dataset.type = DatasetType::named_preferences;
      dataset.type_name = value.text;
      return;
    }
    if (value.text == "passthrough.default") return;
    if (value.kind == Value::Kind::mapping) dataset.type = DatasetType::custom;
    (dataset.type == DatasetType::custom ? custom : named).read(value, findings);
  };
  const auto write = [&dataset, named, custom] {
    if (dataset.type == DatasetType::named_preferences) return text_value(dataset.type_name);
    return (dataset.type == DatasetType::custom ? custom : named).write();
  };
  return {named.type + "; or a mapping", read, write, custom.nested};
}

Field split_text(std::optional<std::string>& variable) {
  Field field = text(variable);
  field.read = [read = field.read](const Value& value, Findings& findings) {
    if (!parse_split(read_text(value))) {
      throw InputError(value.place, fmt::format("`split` cannot be {}", shown(value.text)),
                       "Write a name or a slice, such as `train`, `train[:10%]` or `train[100:200]+test`");
    }
    read(value, findings);
  };
  return field;
}

Field file_list(std::vector<std::string>& variable) {
  Field field = text_list(variable);
  field.read = [read = field.read](const Value& value, Findings& findings) {
    if (expanded(value, findings).kind == Value::Kind::mapping) {
      throw InputError(value.place, "`data_files` cannot name splits",
                       "List one split's files here, and another's under `test_datasets`");
    }
    read(value, findings);
  };
  return field;
}

DatasetConfig read_dataset(const Value& entry, Findings& findings) {
  DatasetConfig dataset{.place = entry.place, .is_for_evaluation = entry.key == "test_datasets"};
  const Value mapping = expanded(entry, findings);
  if (entry.key == "pretraining_dataset" && !mapping.is_collection() && !mapping.is_empty()) {
    dataset.path = read_text(mapping);
  } else if (mapping.kind != Value::Kind::mapping) {
    findings.refuse(entry.place, "an entry of `" + entry.key + "` is not a mapping", "Write `- path: FILE`");
  } else if (!read_mapping(dataset_keys(dataset), mapping, findings).contains("path")) {
    findings.refuse(entry.place, "the dataset has no `path`", "Add `path: FILE`, and start each dataset with one `-`");
  }
  return dataset;
}

// It holds `tokenizer_default` and `jinja` only until resolve_data() has judged them.
Field template_name(std::optional<std::string>& variable) {
  std::vector<std::string_view> names = {"tokenizer_default", "jinja"};
  for (const TemplateName& known : template_names) names.push_back(known.name);
  const Field named = choice_by_index(
      names,
      {"gemma3n gemma4 llama4 *",
       "Remove the key to use the tokenizer's template, or give one in `chat_template_jinja`"},
      [&variable, names](size_t index) { variable = names[index]; }, nullptr);
  const auto read = [&variable, named](const Value& value, Findings& findings) {
    const auto is_fallback = [&](const TemplateName& known) {
      return known.model_types.empty() && value.text == fmt::format("{}{}", fallback_template_prefix, known.name);
    };
    if (std::ranges::none_of(template_names, is_fallback)) return named.read(value, findings);
    variable = value.text;
  };
  return {named.type, read, text(variable).write};
}

Table source_keys(DatasetConfig& d) {
  const Condition with_records{"a `type` other than `tokens`", [&d] { return d.type != DatasetType::tokens; }};
  return {
      {"path", text(d.path), "A file, a pattern, a folder, or a dataset's id on the Hub. Required."},
      {"type", dataset_type(d),
       "How records become samples. `auto` infers it from their fields. A mapping is a custom prompt, and so are "
       "`alpaca:chat`, `alpaca:chatml` and `alpaca:phi`. Alignment data also takes `chat_template.default`, "
       "`bradley_terry.chat_template`, `chatml.*`, `llama3.*` and the others in [data.md](data.md)."},
      {"name", text(d.name), "The subset, if the dataset card lists several."},
      {"split train_on_split", split_text(d.split),
       "The split, or slices such as `train[:10%]`. Unset: `train`; in `test_datasets`, `test` or `validation` first."},
      {"revision", text(d.revision), "The branch, tag or commit on the Hub."},
      {"data_dir", text(d.data_dir), "The folder to read under `path`."},
      {"data_files", file_list(d.data_files), "The files to read under `path`."},
      {"ds_type", choice(d.ds_type, {"auto", "json jsonl", "text txt", "csv", "tsv", "parquet", "arrow"}),
       "The format of the files.", with_records},
      {"skip", whole(d.skip, 0), "Records to skip at the start.", with_records},
      {"max_samples", whole(d.max_samples, 1), "The maximum number of records to read.", with_records},
      {"ignore_fields", text_list(d.ignore_fields),
       "Fields of records or messages to leave unused without a warning. `\"*\"` stands for all.", with_records},
      {"weight",
       number(d.weight, positive),
       "When streaming, the dataset's share of the sequences. Otherwise, how many times each of its samples appears "
       "per epoch.",
       {"training data", [&d] { return !d.is_for_evaluation; }, true}},
  };
}

Table chat_keys(DatasetConfig& d) {
  Table table = {
      {"field_messages", text(d.field_messages),
       "The field with the turns. Unset: `messages`, `conversations` or `contents`."},
      {"chat_template", template_name(d.chat_template),
       "The same as the top-level key. All datasets share one template."},
      {"field_system", text(d.custom.field_system), "The record's field with the system message."},
      {"field_tools", text(d.field_tools), "The field with the tools."},
      {"field_images", text(d.field_images), "The field with the images. Unset: `images` or `image`."},
      {"field_thinking", text(d.field_thinking), "The field of a turn with its reasoning."},
      {"template_thinking_key", text(d.template_thinking_key), "The template's name for a turn's reasoning."},
      {"split_thinking", truth(d.split_thinking), "Treat an answer's `<think>` block as its reasoning."},
      {"drop_system_message", truth(d.drop_system_message), "Leave out the data's opening system message."},
      {"message_property_mappings", text_map(d.message_property_mappings),
       "The data's names for a turn's properties, such as `{role: from, content: value}`."},
      {"message_field_role", read_only(text_in_map(d.message_property_mappings, "role")),
       "Sets `role` in `message_property_mappings`."},
      {"message_field_content", read_only(text_in_map(d.message_property_mappings, "content")),
       "Sets `content` in `message_property_mappings`."},
      {"message_field_training", text(d.message_field_training),
       "The field of a turn that says whether it is trained."},
      {"roles", text_list_map(d.roles), "The data's names for each role, such as `{user: [human]}`."},
      {"roles_to_train", text_list(d.roles_to_train), "The roles whose turns are trained."},
      {"train_on_eos train_on_eot", choice(d.train_on_eos, {"turn", "last", "all", "none"}),
       "Which end-of-turn tokens are trained: each trained turn's, the last, all or none."},
  };
  for (Key& key : table) {
    key.condition = {"`type: chat_template`", [&d] {
                       return d.type == DatasetType::chat_template || d.type == DatasetType::automatic ||
                              d.type == DatasetType::named_preferences;
                     }};
  }
  return table;
}

Table step_keys(DatasetConfig& d) {
  const Condition with_steps{"`type: stepwise_supervised`",
                             [&d] { return d.type == DatasetType::stepwise_supervised; }};
  return {
      {"step_separator",
       written_if(keeping_empty_text(text(d.step_separator)),
                  [&d] { return d.step_separator != DatasetConfig().step_separator; }),
       "Follows each step, whose last token has the label. Unset: a line break.",
       used_by(with_steps.needs, with_steps.holds)},
      {"max_completion_length", unset_by_false(whole(d.max_completion_length, 1)),
       "The maximum number of tokens in a record's steps. For GRPO and PPO, use the key of this name under `trl`.",
       with_steps},
      {"train_on_last_step_only", truth(d.train_on_last_step_only), "Train on the label of the last step only.",
       with_steps},
  };
}

}  // namespace

Field dataset_list(std::vector<DatasetConfig>& datasets) {
  const auto read = [&](const Value& value, Findings& findings) {
    for (const Value& entry : read_as_list(value, findings)) datasets.push_back(read_dataset(entry, findings));
  };
  const auto write = [&] {
    Value list{Value::Kind::list};
    for (DatasetConfig& dataset : datasets) list.items.push_back(write_mapping(dataset_keys(dataset)));
    return list;
  };
  return {"list of datasets", read, write};
}

Table data_keys(Draft& c) {
  return {
      {"datasets", dataset_list(c.datasets), "The training data."},
      {"pretraining_dataset", dataset_list(c.pretraining_dataset),
       "Training data that is streamed for `max_steps`, in place of `datasets`."},
      {"test_datasets", dataset_list(c.test_datasets), "The evaluation data."},
      {"val_set_size", share_or_count(number(c.val_set_size, not_negative)),
       "The fraction (below 1) or number of training samples to hold out for evaluation."},
      {"dataset_prepared_path", text(c.dataset_prepared_path),
       "Where tokenized data is cached. Unset: under the user's cache folder."},
      {"dataset_exact_deduplication",
       truth(c.dataset_exact_deduplication),
       "Drop samples with the same tokens and labels as an earlier one.",
       {"data that is not streamed", [&] { return !c.streams(); }}},
      {"chat_template", template_name(c.chat_template),
       "Where the chat template comes from. Unset: `chat_template_jinja` if that is set, else the tokenizer. "
       "`tokenizer_default_fallback_NAME` takes a built-in one if the tokenizer has none."},
      {"chat_template_jinja", text(c.chat_template_jinja), "A chat template, or the path of a file with one."},
      {"chat_template_kwargs", free_mapping(c.chat_template_kwargs), "Extra variables for the chat template."},
      {"chat_template_date", date(c.chat_template_date),
       "The date and time that a chat template sees as the current one. Unset: the start of the run, also after a "
       "resume."},
      {"eot_tokens", text_list(c.eot_tokens), "The tokens that end a turn."},
      {"train_on_inputs", truth(c.train_on_inputs), "Train on prompts as well as answers."},
      {"sequence_len", whole(c.sequence_len, 2), "The maximum sequence length, in tokens."},
      {"min_sample_len", whole(c.min_sample_len, 0), "Samples with fewer tokens are dropped and counted."},
      {"excess_length_strategy", choice(c.excess_length_strategy, {"drop", "truncate", "raise"}),
       "What happens to a sample longer than `sequence_len`."},
  };
}

Table order_keys(Draft& c, const Condition& with_evaluation_data) {
  const auto pretrains = [&] {
    return !c.pretraining_dataset.empty() ||
           std::ranges::count(c.test_datasets, DatasetType::pretrain, &DatasetConfig::type) > 0;
  };
  const Condition with_pose{"`use_pose`", [&] { return c.use_pose; }, true};
  return {
      {"seed", whole(c.seed), "Seeds shuffling, the validation split, weight initialisation and dropout."},
      {"dataloader_drop_last",
       truth(c.dataloader_drop_last),
       "Drop the last batch of each epoch if it is incomplete.",
       {"epochs, which streamed data does not have", [&] { return !c.streams(); }, true}},
      {"sample_packing", truth(c.sample_packing),
       "Pack several whole samples into one sequence. They never attend to each other."},
      {"eval_sample_packing", truth(c.eval_sample_packing), "Pack the evaluation data. Unset: as `sample_packing`.",
       with_evaluation_data},
      {"sample_packing_sequentially",
       truth(c.sample_packing_sequentially),
       "Pack samples in their original order, even if that takes more sequences.",
       {"`sample_packing`", [&] { return c.sample_packing; }, true}},
      {"curriculum_sampling", truth(c.curriculum_sampling), "Keep the order of the files: no shuffling."},
      {"shuffle_merged_datasets",
       truth(c.shuffle_merged_datasets),
       "`false` reads streamed data in order. It has no effect on other data, which is shuffled in each epoch.",
       {"`pretraining_dataset` or `streaming`", [&] { return c.streams(); }, true}},
      {"group_by_length", truth(c.group_by_length), "Sort the shuffled sequences by length, 50 steps at a time."},
      {"streaming", truth(c.streaming), "Stream `datasets` for `max_steps`, with no cache."},
      {"streaming_multipack_buffer_size pretrain_multipack_buffer_size",
       whole(c.streaming_multipack_buffer_size, 1),
       "The size of the shuffle buffer: how many streamed records are shuffled and packed together. It holds fewer if "
       "they average over 2 KiB.",
       {"`pretraining_dataset` or `streaming`", [&, pretrains] { return c.streams() || pretrains(); }, true}},
      {"pretraining_sample_concatenation",
       truth(c.pretraining_sample_concatenation),
       "Concatenate documents, and cut them into full-length sequences.",
       {"`pretraining_dataset`", pretrains, true}},
      {"pretrain_multipack_attn",
       truth(c.pretrain_multipack_attn),
       "`false` lets attention and positions run across the documents of a sequence.",
       {"`pretraining_dataset`, and `pretraining_sample_concatenation` or `sample_packing`",
        [&, pretrains] { return pretrains() && (c.pretraining_sample_concatenation || c.sample_packing); }, true}},
      {"use_pose", truth(c.use_pose),
       "PoSE: skip position ids within each training sample, to learn a longer context."},
      {"pose_max_context_len", whole(c.pose_max_context_len, 2), "The context length that PoSE trains for.", with_pose},
      {"pose_num_chunks",
       whole(c.pose_num_chunks, 1),
       "The number of equal chunks per sample. Positions skip between chunks.",
       {"`use_pose`, and no `pose_split_on_token_ids`", [&] { return c.use_pose && c.pose_split_on_token_ids.empty(); },
        true}},
      {"pose_split_on_token_ids", whole_list(c.pose_split_on_token_ids, 0),
       "Skip positions before these tokens, instead of between equal chunks.", with_pose},
  };
}

Table dataset_keys(DatasetConfig& d) {
  const Condition with_text{"`type: completion` or `pretrain`", [&d] {
                              return d.type == DatasetType::completion || d.type == DatasetType::pretrain ||
                                     d.type == DatasetType::automatic;
                            }};
  Table table;
  append(table, "A dataset", source_keys(d));
  append(table, "A dataset",
         {{"field text_column", text(d.field), "The field with the text.", with_text},
          {"append_eos", truth(d.append_eos), "End each text with the EOS token.", with_text}});
  append(table, "A dataset", chat_keys(d));
  append(table, "A dataset", step_keys(d));
  append(table, "A dataset", alignment_field_keys(d));
  Table formats = alignment_format_keys(d.custom);
  for (Key& key : formats) {
    key.condition = {"`type: user_defined.default`", [&d] { return d.type_name == user_defined_type; }};
  }
  append(table, "A dataset", std::move(formats));
  append(table, "", unapplied_dataset_keys());
  return table;
}

}  // namespace drover::config
