#include "data/shard_writing.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/log.h"
#include "base/words.h"
#include "data/files/catalog.h"
#include "data/files/token_shard.h"
#include "data/sequence_source.h"

namespace drover::data {
namespace {

std::vector<fs::path> shards_in(const fs::path& folder) {
  std::vector<fs::path> shards;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, absent)) {
    const std::string name = entry.path().filename();
    const auto is_of = [&](const char* split) {
      return matches_pattern(fmt::format("{}_[0-9][0-9][0-9][0-9][0-9][0-9].bin", split), name);
    };
    if (is_of("train") || is_of("val")) shards.push_back(entry.path());
  }
  return shards;
}

class SplitWriter {
 public:
  SplitWriter(const DataContext& context, fs::path stem, int64_t shard_tokens)
      : context_(context),
        stem_(std::move(stem)),
        shard_tokens_(shard_tokens),
        eos_(context.codec != nullptr ? context.codec->tokenizer.named_id("eos_token") : std::nullopt) {}

  void add(const config::DatasetConfig& entry) {
    if (entry.type == config::DatasetType::tokens)
      throw InputError(entry.place, "the dataset is token shards already", "Leave it out");
    if (entry.weight != 1) {
      throw InputError(entry.place, "shards keep no `weight`",
                       "Write each dataset's shards to a folder of its own, and weigh those");
    }
    read_one_pass(context_, entry, {SequenceOptions::Cutting::documents}, [&](const SequenceBuffer& buffer) {
      for (int64_t index = 0; index < buffer.set.samples.size(); ++index) {
        add(buffer.set.samples[index], entry.append_eos ? eos_ : std::nullopt);
      }
      return true;
    });
  }

  void finish() {
    if (!ids_.empty()) flush();
    log_info(fmt::format("{} tokens in {} {} shard{}", format_count(total_), format_count(shards_),
                         stem_.filename().string(), shards_ == 1 ? "" : "s"));
  }

 private:
  void add(const Sample& document, std::optional<TokenId> eos) {
    if (!std::ranges::equal(document.ids.subspan(1), document.labels.subspan(1))) {
      throw InputError(document.place, "the sample has tokens that are not trained, and shards keep no masks",
                       "Write shards of plain text, or train on this data under `datasets`");
    }
    if (eos && !document.continues) add(*eos);
    for (const TokenId id : document.ids.first(document.ids.size() - (document.ids.back() == eos ? 1 : 0))) add(id);
  }

  void add(TokenId id) {
    ids_.push_back(id);
    if (std::ssize(ids_) == shard_tokens_) flush();
  }

  void flush() {
    write_token_shard(fmt::format("{}_{:06}.bin", stem_.string(), shards_++), ids_, context_.vocabulary);
    total_ += std::ssize(ids_);
    ids_.clear();
  }

  const DataContext& context_;
  fs::path stem_;
  int64_t shard_tokens_;
  std::optional<TokenId> eos_;
  std::vector<TokenId> ids_;
  int64_t shards_ = 0;
  int64_t total_ = 0;
};

}  // namespace

void write_shards(const DataContext& context, const ShardOptions& options) {
  const config::Config& config = context.config;
  if (config.val_set_size > 0 || config.dataset_exact_deduplication) {
    const char* key = config.val_set_size > 0 ? "val_set_size" : "dataset_exact_deduplication";
    throw InputError(config.place_of(key), fmt::format("`{}` does not apply to shards", key),
                     "Remove it; validation shards come from `test_datasets`");
  }
  const std::vector<fs::path> earlier = shards_in(options.folder);
  if (!earlier.empty() && !options.overwrite) {
    throw InputError({"--shards"}, options.folder.string() + " holds shards already",
                     "Name another folder, or add --overwrite");
  }
  const fs::path aside = options.folder / ".partial";
  std::error_code ignored;
  fs::remove_all(aside, ignored);
  try {
    for (const auto& [split, entries] :
         {std::pair{"train", &config.training_datasets()}, {"val", &config.test_datasets}}) {
      SplitWriter writer(context, aside / split, options.tokens);
      for (const config::DatasetConfig& entry : *entries) writer.add(entry);
      if (!entries->empty()) writer.finish();
    }
  } catch (const std::exception&) {
    fs::remove_all(aside, ignored);
    throw;
  }
  for (const fs::path& shard : earlier) fs::remove(shard);
  for (const fs::path& shard : shards_in(aside)) fs::rename(shard, options.folder / shard.filename());
  fs::remove(aside, ignored);
}

}  // namespace drover::data
