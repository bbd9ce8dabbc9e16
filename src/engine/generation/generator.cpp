#include "engine/generation/generator.h"

#include <algorithm>
#include <deque>
#include <map>

#include "engine/generation/decode_pass.h"

namespace drover::engine {
namespace {

// Equal pieces of the cache, which are taken and given back.
class Pool {
 public:
  Pool(int64_t first, int64_t count, int64_t size) : end_(first + count * size) {
    for (int64_t index = count - 1; index >= 0; --index) free_.push_back(first + index * size);
  }

  int64_t end() const { return end_; }
  int64_t available() const { return std::ssize(free_); }
  int32_t take() {
    const int64_t piece = free_.back();
    free_.pop_back();
    return static_cast<int32_t>(piece);
  }
  void give_back(int64_t piece) { free_.push_back(piece); }

 private:
  int64_t end_;
  std::vector<int64_t> free_;
};

// The runs of neighbours that have the same prompt, each of at most `most`.
std::deque<Range> groups_of(std::span<const Request> requests, int64_t most) {
  std::deque<Range> groups;
  for (int64_t index = 0; index < std::ssize(requests); ++index) {
    if (index == 0 || groups.back().count == most ||
        !std::ranges::equal(requests[index].prompt, requests[index - 1].prompt) ||
        data::describe_content(requests[index].images) != data::describe_content(requests[index - 1].images))
      groups.push_back({index, 0});
    ++groups.back().count;
  }
  return groups;
}

// A group's prompt is read once, which gives each of its sequences a first token. Those for which the batch has no room
// then wait, so that each can start as soon as another sequence ends.
//
// A sequence that waits for a responder keeps its cache. The answers are taken only once no other can go on, so that
// their timing never changes a batch, and so no rounding.
class Generator {
 public:
  Generator(const Engine& engine, const Schedule& schedule, std::span<const Request> requests,
            const GenerationOptions& options)
      : engine_(engine),
        decoder_(engine.decoder()),
        schedule_(schedule),
        requests_(requests),
        options_(options),
        batch_size_(std::min(options.batch_size, std::ssize(requests))),
        // With a responder, a group would not stay in step until its prompt's rows go stale.
        unread_(groups_of(requests, options.responder != nullptr && expiry() > 0 ? 1 : batch_size_)),
        longest_prompt_(
            std::ssize(std::ranges::max(requests, {}, [](const Request& it) { return it.prompt.size(); }).prompt)),
        prompts_(0, std::min(options.cached_prompts, std::ssize(unread_)), longest_prompt_),
        // The last token of a completion takes no row.
        own_rows_(prompts_.end(), batch_size_, std::min(options.max_new_tokens, most_positions()) - 1),
        slots_(0, std::min(2 * batch_size_, std::ssize(requests)), 1),
        cache_(decoder_.operations(), options.on_token ? 0 : own_rows_.end(), slots_.end(), options.merges_weights),
        completions_(requests.size()),
        entropies_(decoder_.upload(std::vector<double>(requests.size()))) {}

  std::vector<Completion> run() {
    while (!unread_.empty() || !waiting_.empty() || !running_.empty() || !paused_.empty()) {
      while (has_room_for_prompt()) read_prompts();
      for (; !waiting_.empty() && own_rows_.available() > 0; waiting_.pop_front()) {
        running_.emplace_back(waiting_.front()).first_own = own_rows_.take();
        usual_pass_.reset();
      }
      running_.empty() && !paused_.empty() ? resume_paused() : add_a_token();
    }
    const std::vector<double> entropies = decoder_.ranks().pipeline.gather(ops::download<double>(entropies_)).back();
    for (size_t index = 0; index < completions_.size(); ++index) completions_[index].entropy = entropies[index];
    return std::move(completions_);
  }

 private:
  int64_t expiry() const { return decoder_.capabilities().cache_expires_at; }

  int64_t most_positions() const {
    return decoder_.spec().has_learned_positions() ? decoder_.spec().max_positions
                                                   : std::numeric_limits<int32_t>::max();
  }

  // Where cached keys go stale, a group must start together, since it then rewrites its prompt's rows.
  bool has_room_for_prompt() const {
    if (unread_.empty() || prompts_.available() == 0) return false;
    const int64_t needed = expiry() > 0 ? unread_.front().count : 1;
    return std::ssize(waiting_) + needed <= own_rows_.available();
  }

  void read_prompts() {
    DecodePass pass(decoder_, options_, entropies_);
    for (; has_room_for_prompt() && pass.documents() < options_.prompts_per_pass; unread_.pop_front()) {
      const Range group = unread_.front();
      const int32_t first_shared = prompts_.take();
      users_of_prompt_[first_shared] = group.count;
      for (int64_t index = group.first; index < group.end(); ++index) {
        const int64_t most_tokens =
            std::min(options_.max_new_tokens, most_positions() - std::ssize(requests_[index].prompt) + 1);
        waiting_.push_back({&requests_[index], &completions_[index], index, most_tokens, slots_.take(), first_shared});
        index == group.first ? pass.add_whole(waiting_.back()) : pass.add_again(waiting_.back());
      }
    }
    take(pass);
    // A turn of one token calls for no answer.
    std::erase_if(waiting_, [&](const DecodedSequence& sequence) { return release_if_over(sequence); });
  }

  void add_a_token() {
    const auto is_stale = [&](const DecodedSequence& it) { return it.length() - 1 == expiry(); };
    const bool has_stale = std::ranges::any_of(running_, is_stale);
    if (has_stale || !usual_pass_) {
      usual_pass_.emplace(decoder_, options_, entropies_);
      for (const DecodedSequence& sequence : running_) {
        if (!is_stale(sequence)) {
          usual_pass_->add_last_token(sequence);
          continue;
        }
        DecodePass again(decoder_, options_, entropies_);
        again.add_whole(sequence);
        take(again);
      }
    }
    if (usual_pass_->documents() > 0) take(*usual_pass_);
    const size_t ended =
        std::erase_if(running_, [&](const DecodedSequence& sequence) { return pause_or_release(sequence); });
    if (has_stale || ended > 0) usual_pass_.reset();
  }

  bool pause_or_release(const DecodedSequence& sequence) {
    const Completion& completion = *sequence.completion;
    if (!completion.is_finished || options_.responder == nullptr ||
        !options_.responder->hear(sequence.index, std::span(completion.tokens).subspan(sequence.turn_start)))
      return release_if_over(sequence);
    paused_.push_back(sequence);
    return true;
  }

  bool release_if_over(const DecodedSequence& sequence) {
    if (!sequence.is_over()) return false;
    if (sequence.first_own >= 0) own_rows_.give_back(sequence.first_own);
    slots_.give_back(sequence.slot);
    if (--users_of_prompt_[sequence.first_shared] == 0) prompts_.give_back(sequence.first_shared);
    return true;
  }

  void resume_paused() {
    std::vector<int64_t> room(paused_.size());
    std::ranges::transform(paused_, room.begin(), [&](const DecodedSequence& it) {
      return std::min(it.most_tokens - std::ssize(it.completion->tokens),
                      decoder_.spec().max_positions - it.length() - 1);
    });
    std::vector<DecodedSequence> answered = std::exchange(paused_, {});
    std::vector<int32_t> first_uncached;
    for (size_t index = 0; const std::vector<data::TokenId>& answer : options_.responder->answers(room)) {
      DecodedSequence& sequence = answered[index++];
      Completion& completion = *sequence.completion;
      int32_t uncached = sequence.length() - 1;
      for (const data::TokenId token : answer) {
        completion.given.push_back(std::ssize(completion.tokens));
        completion.tokens.push_back(token);
      }
      completion.is_finished = answer.empty();
      sequence.turn_start = static_cast<int32_t>(completion.tokens.size());
      if (!sequence.is_over() && expiry() >= uncached && expiry() < sequence.length() - 1) {
        DecodePass again(decoder_, options_, entropies_);
        again.add_whole(sequence);
        take(again);
        uncached = sequence.length() - 1;
      }
      if (release_if_over(sequence)) continue;
      running_.push_back(sequence);
      first_uncached.push_back(uncached);
    }
    cache_answers(first_uncached);
    usual_pass_.reset();
  }

  // From these positions of the running sequences, up to their last tokens. No pass is larger than one over a prompt or
  // the batch.
  void cache_answers(std::vector<int32_t>& positions) {
    const int64_t most = std::max(longest_prompt_, batch_size_);
    const int64_t most_of_each = decoder_.ranks().pipeline.any(cache_.has_states()) ? 1 : most;
    for (;;) {
      DecodePass pass(decoder_, options_, entropies_);
      for (size_t index = 0; index < running_.size(); ++index) {
        const int64_t end = std::min<int64_t>(running_[index].length() - 1,
                                              positions[index] + std::min(most_of_each, most - pass.documents()));
        while (positions[index] < end) pass.add_known_token(running_[index], positions[index]++);
      }
      if (pass.documents() == 0) return;
      take(pass);
    }
  }

  void take(DecodePass& pass) {
    decoder_.ranks().experts.any(true);
    pass.run(engine_, schedule_, cache_);
  }

  const Engine& engine_;
  const model::Decoder& decoder_;
  const Schedule& schedule_;
  std::span<const Request> requests_;
  const GenerationOptions& options_;
  int64_t batch_size_;
  std::deque<Range> unread_;
  int64_t longest_prompt_;
  Pool prompts_, own_rows_, slots_;
  model::DecodeCache cache_;
  std::vector<Completion> completions_;
  at::Tensor entropies_;
  std::map<int32_t, int64_t> users_of_prompt_;
  std::deque<DecodedSequence> waiting_;
  std::vector<DecodedSequence> running_, paused_;
  std::optional<DecodePass> usual_pass_;  // For `running_`, while that stays the same.
};

// Ranks that split the experts take each step together, so one that is done runs filler until all are.
void serve_other_ranks(const Engine& engine, const Schedule& schedule, const GenerationOptions& options) {
  const data::MicroBatch filler{.ids = {0}, .positions = {0}, .document_starts = {0, 1}};
  const at::Tensor no_entropies;
  DecodePass nothing(engine.decoder(), options, no_entropies);
  while (engine.decoder().ranks().experts.any(false)) engine.run(schedule, {&filler, 1}, std::nullopt, nothing);
}

}  // namespace

std::vector<Completion> generate(const Engine& engine, const params::LocalShard& shard,
                                 std::span<const Request> requests, const GenerationOptions& options) {
  const Schedule schedule = evaluation_schedule(shard, 1);
  std::vector<Completion> completions(requests.size());
  if (!requests.empty() && options.max_new_tokens > 0)
    completions = Generator(engine, schedule, requests, options).run();
  serve_other_ranks(engine, schedule, options);
  return completions;
}

}  // namespace drover::engine
