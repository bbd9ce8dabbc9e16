// The sequences of token shards. Sequence r of a shard is `sequence_len` tokens from r x `sequence_len` on, and the
// token after them is its last target.
#include <fmt/format.h>

#include <algorithm>

#include "base/random.h"
#include "data/files/token_shard.h"
#include "data/sequence_source.h"

namespace drover::data {
namespace {

class ShardSequences final : public SequenceSource {
 public:
  ShardSequences(const DataContext& context, const config::DatasetConfig& entry, std::vector<DatasetPart> parts,
                 SequenceOptions options)
      : SequenceSource(context, entry, std::move(parts), config::DatasetType::tokens, options),
        files_(all_files(parts_)) {
    // A shard that was cut off should not wait until the run reaches it.
    for (const DataFile& file : files_) {
      if (!file.download) [[maybe_unused]]
        const TokenShard checked(file.name, file.name);
    }
  }

  std::string settings_key() const override { return fmt::format("token shards {}", context_.config.sequence_len); }

 private:
  SequenceBuffer read(StreamCursor& cursor) override {
    const int64_t length = context_.config.sequence_len;
    DatasetPosition& at = cursor.position;
    if (!shard_ || at.file_records == 0) open_shard(cursor);
    const int64_t sequences = count_sequences();
    SequenceBuffer buffer;
    for (; at.file_records < sequences && buffer.set.samples.tokens() < shard_buffer_tokens; ++at.file_records) {
      const int64_t sequence = order_.empty() ? at.file_records : order_[at.file_records];
      const std::vector<TokenId> ids = shard_->read(sequence * length, length + 1, context_.vocabulary);
      const std::span<const TokenId> inputs = std::span(ids).first(length);
      buffer.set.sequences.push_back({buffer.set.samples.size()});
      buffer.set.samples.add({inputs, inputs, {name_, sequence + 1}, ids.back()});
      cursor.pass_has_samples = true;
    }
    const double in_file = static_cast<double>(at.file_records) / static_cast<double>(std::max<int64_t>(1, sequences));
    buffer.share_read = (static_cast<double>(at.file) + in_file) / static_cast<double>(files_.size());
    if (at.file_records >= sequences) at = {.file = at.file + 1};
    buffer.ends_pass = at.file == std::ssize(files_);
    return buffer;
  }

  InputError nothing_in_pass(const StreamCursor& /*cursor*/) const override {
    return {entry_.place,
            fmt::format("no shard of {} has the {} tokens of one sequence", describe_files(parts_),
                        context_.config.sequence_len + 1),
            "Lower `sequence_len`, or write larger shards"};
  }

  int64_t count_sequences() const { return std::max<int64_t>(0, shard_->size() - 1) / context_.config.sequence_len; }

  void open_shard(const StreamCursor& cursor) {
    const auto pass = static_cast<uint64_t>(cursor.pass);
    int64_t index = cursor.position.file;
    if (is_shuffled()) index = RandomStream(seed(), "file order", {pass}).permutation(std::ssize(files_)).at(index);
    name_ = files_.at(index).name;
    shard_.emplace(files_[index].fetch(), name_);
    if (!is_shuffled()) return;
    order_ = RandomStream(seed(), "shard rows", {pass, static_cast<uint64_t>(index)}).permutation(count_sequences());
  }

  std::vector<DataFile> files_;
  std::optional<TokenShard> shard_;
  std::string name_;
  std::vector<int64_t> order_;  // Of its sequences, if they are shuffled.
};

}  // namespace

std::unique_ptr<SequenceSource> open_shard_sequences(const DataContext& context, const config::DatasetConfig& entry,
                                                     std::vector<DatasetPart> parts, SequenceOptions options) {
  return std::make_unique<ShardSequences>(context, entry, std::move(parts), options);
}

}  // namespace drover::data
