// Tokenized samples, each with the file and line that it came from.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "data/images/image.h"
#include "data/tokenizer/tokenizer.h"

namespace drover::data {

constexpr TokenId not_trained = -100;

struct Sample {
  std::span<const TokenId> ids;
  std::span<const TokenId> labels;  // Unshifted: the id or a step's label, or not_trained. The first is never a target.
  Place place;
  TokenId next = not_trained;  // The last token's target, which a sequence of a token shard has.
  bool continues = false;      // Whether it is a further piece of the document before it.
  // A pair is two documents, the chosen and then the rejected, which starts here. 0 for any other sample.
  int32_t second = 0;
  bool is_undesirable = false;  // KTO's label.
  // Of a prompt for rollouts: a JSON object with `prompt` (its text or its messages) and `fields` (its record's).
  // It may have `tools`, and a question also its own `answer`.
  std::string_view record;
  std::string_view packed_images;  // As pack_images() gives them.

  int64_t targets() const;  // The tokens that count in the loss.
  std::vector<Image> images() const { return unpack_images(packed_images, place); }
};

// How many tokens at the start of `document` need not be computed again after `before`: they are the same, and none of
// them predicts a target of `document` or is its last.
int64_t shared_prefix_tokens(std::span<const TokenId> before, std::span<const TokenId> document,
                             std::span<const TokenId> labels);

// Indices of samples that are run together, one after another.
using Sequence = std::vector<int64_t>;

class SampleStore;

// A list of samples that lie in memory or in mapped files. Copies share them. One thread uses it at a time.
class SampleSet {
 public:
  SampleSet() = default;
  explicit SampleSet(const std::shared_ptr<const SampleStore>& store);  // All of its samples.

  int64_t size() const { return std::ssize(members_); }
  int64_t tokens() const { return tokens_; }
  int64_t targets() const { return targets_; }
  // An upper bound on the memory that it keeps resident.
  int64_t resident_bytes() const;

  // These read no token.
  int64_t length(int64_t index) const;
  int64_t targets(int64_t index) const;
  TokenId highest_id(int64_t index) const;
  bool continues(int64_t index) const;
  bool has_images(int64_t index) const;
  int64_t longest_document(int64_t index) const;
  int64_t repeated(int64_t index) const;  // shared_prefix_tokens() of a pair's two documents; otherwise 0.

  Sample operator[](int64_t index) const;  // Valid until the next add().
  std::vector<Image> images(int64_t index) const {
    return has_images(index) ? (*this)[index].images() : std::vector<Image>();
  }
  bool has_images() const;
  void add(const Sample& sample);  // Copies its tokens.
  void share(const SampleSet& other, int64_t index);

 private:
  struct Member {
    uint64_t store : 16;
    uint64_t index : 48;
  };

  void add_member(const std::shared_ptr<const SampleStore>& store, int64_t index);

  std::vector<std::shared_ptr<const SampleStore>> stores_;
  std::shared_ptr<SampleStore> own_;  // The one of them that add() fills.
  std::vector<Member> members_;
  int64_t tokens_ = 0;
  int64_t targets_ = 0;
};

struct SequenceSet {
  SampleSet samples;
  std::vector<Sequence> sequences;

  // Adds a copy of the samples of `sequence`, which indexes `from`.
  void add_sequence(const SampleSet& from, const Sequence& sequence);
};

}  // namespace drover::data
