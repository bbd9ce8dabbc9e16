#include "generate/generator.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "layers/key_value_cache.h"

namespace drover {
namespace {

struct Sequence {
  const Request& request;
  Completion& completion;
  int64_t most_tokens = 0;
  int32_t first_shared = 0;  // In the cache, the rows of its prompt
  int32_t first_own = 0;     // and of its completion.

  int32_t prompt_length() const { return static_cast<int32_t>(request.prompt.size()); }
  int32_t length() const { return prompt_length() + static_cast<int32_t>(completion.tokens.size()); }
  bool is_over() const { return completion.is_finished || std::ssize(completion.tokens) >= most_tokens; }
  kernels::PastKeys past() const { return {first_shared, prompt_length(), first_own, length() - prompt_length()}; }
  TokenId token(int32_t index) const {
    return index < prompt_length() ? request.prompt[index] : completion.tokens[index - prompt_length()];
  }
};

// One pass through the model, which gives each of its sequences a token.
class Turn final : public Objective {
 public:
  Turn(const Decoder& decoder, const SamplingOptions& sampling) : decoder_(decoder), sampling_(sampling) {}

  int64_t documents() const { return std::ssize(batch_.document_starts) - 1; }

  // A turn has only whole sequences, or only last tokens.
  void add_whole(Sequence& sequence) { add(sequence, 0); }
  void add_last_token(Sequence& sequence) {
    add(sequence, sequence.length() - 1);
    past_.push_back(sequence.past());
  }
  // For a sequence that is so far the same as the last.
  void add_again(Sequence& sequence) {
    sequences_.push_back(&sequence);
    last_rows_.push_back(std::ssize(batch_.ids) - 1);
  }

  void run(const Engine& engine, const Schedule& schedule, KeyValueCache& cache, const GenerationOptions& options) {
    cache.prepare({decoder_.upload(slots_), std::ranges::max(slots_) + 1, past_});
    sampled_.resize(2 * sequences_.size());
    engine.run(schedule, {&batch_, 1}, std::nullopt, *this, &cache);
    sampled_ = decoder_.ranks().pipeline.gather(sampled_).back();
    for (size_t index = 0; index < sequences_.size(); ++index) {
      Completion& completion = sequences_[index]->completion;
      const TokenId token = completion.tokens.emplace_back(static_cast<TokenId>(sampled_[2 * index]));
      completion.entropy += sampled_[2 * index + 1];
      completion.is_finished = std::ranges::count(options.stop_tokens, token) > 0;
      if (options.on_token && !completion.is_finished) options.on_token(token);
    }
  }

  at::Tensor add_loss(const Pass& pass, const MicroBatch& /*batch*/, const at::Tensor& x,
                      bool /*with_gradient*/) override {
    if (sequences_.empty()) return {};
    const at::Tensor logits = decoder_.head().logits(pass, x.index_select(0, decoder_.upload(last_rows_))).cpu();
    if (!std::isfinite(logits.sum().item<float>()))
      throw RunError("The model gives logits that are not finite, so its weights are probably damaged.");
    const auto width = static_cast<size_t>(logits.size(1));
    const float* const values = logits.const_data_ptr<float>();
#pragma omp parallel for
    for (size_t index = 0; index < sequences_.size(); ++index) {
      const Sequence& sequence = *sequences_[index];
      const auto [token, entropy] = sample_token({values + index * width, width}, sampling_,
                                                 sequence.request.random.uniform(sequence.completion.tokens.size()));
      sampled_[2 * index] = token;
      sampled_[2 * index + 1] = entropy;
    }
    return {};
  }

 private:
  void add(Sequence& sequence, int32_t first) {
    for (int32_t index = first; index < sequence.length(); ++index) {
      batch_.ids.push_back(sequence.token(index));
      batch_.positions.push_back(index);
      slots_.push_back(sequence.past().row(index));
    }
    batch_.document_starts.push_back(static_cast<int32_t>(batch_.ids.size()));
    add_again(sequence);
  }

  const Decoder& decoder_;
  const SamplingOptions& sampling_;
  MicroBatch batch_{.document_starts = {0}};
  std::vector<int64_t> slots_;
  std::vector<kernels::PastKeys> past_;
  std::vector<Sequence*> sequences_;
  std::vector<int64_t> last_rows_;
  std::vector<double> sampled_;  // Each sequence's token and entropy, as they travel between pipeline stages.
};

class Generator {
 public:
  Generator(const Engine& engine, const ModelShare& share, const GenerationOptions& options)
      : engine_(engine),
        decoder_(engine.decoder()),
        model_(share.model),
        options_(options),
        schedule_(evaluation_schedule(share, 1)) {}

  void complete(std::span<const Request> requests, std::span<Completion> completions) const {
    std::vector<Sequence> sequences;
    const int64_t rows = lay_out(requests, completions, sequences);
    KeyValueCache cache(std::ssize(model_.blocks), options_.on_token ? 0 : rows);
    for (size_t next = 0; next < sequences.size();) {
      Turn turn(decoder_, options_.sampling);
      for (; next < sequences.size(); ++next) {
        if (next > 0 && sequences[next].first_shared == sequences[next - 1].first_shared) {
          turn.add_again(sequences[next]);
        } else if (turn.documents() < options_.prompts_per_pass) {
          turn.add_whole(sequences[next]);
        } else {
          break;
        }
      }
      take(turn, cache);
    }
    while (!std::ranges::all_of(sequences, &Sequence::is_over)) add_a_token(sequences, cache);
  }

  // Ranks that split the experts take each turn together, so one that is done runs filler until all are.
  void serve_other_ranks() const {
    const MicroBatch filler{.ids = {0}, .positions = {0}, .document_starts = {0, 1}};
    Turn nothing(decoder_, options_.sampling);
    while (decoder_.ranks().experts.any(false)) engine_.run(schedule_, {&filler, 1}, std::nullopt, nothing);
  }

 private:
  // Returns the cache's rows. The last token of a completion takes none.
  int64_t lay_out(std::span<const Request> requests, std::span<Completion> completions,
                  std::vector<Sequence>& sequences) const {
    int64_t rows = 0;
    for (size_t index = 0; index < requests.size(); ++index) {
      Sequence sequence{requests[index], completions[index], options_.max_new_tokens};
      if (!model_.rotary)
        sequence.most_tokens = std::min(sequence.most_tokens, model_.max_positions - sequence.prompt_length() + 1);
      const bool repeats = index > 0 && std::ranges::equal(requests[index].prompt, requests[index - 1].prompt);
      sequence.first_shared = repeats ? sequences.back().first_shared : static_cast<int32_t>(rows);
      rows += repeats ? 0 : sequence.prompt_length();
      sequence.first_own = static_cast<int32_t>(rows);
      rows += sequence.most_tokens - 1;
      sequences.push_back(sequence);
    }
    return rows;
  }

  void add_a_token(std::vector<Sequence>& sequences, KeyValueCache& cache) const {
    Turn turn(decoder_, options_.sampling);
    for (Sequence& sequence : sequences) {
      if (sequence.is_over()) continue;
      if (sequence.length() - 1 != decoder_.angles_change_at()) {
        turn.add_last_token(sequence);
        continue;
      }
      // Its cached keys are stale. So are those of all that share its prompt, which are as long.
      Turn again(decoder_, options_.sampling);
      again.add_whole(sequence);
      take(again, cache);
    }
    if (turn.documents() > 0) take(turn, cache);
  }

  void take(Turn& turn, KeyValueCache& cache) const {
    decoder_.ranks().experts.any(true);
    turn.run(engine_, schedule_, cache, options_);
  }

  const Engine& engine_;
  const Decoder& decoder_;
  const ModelDescription& model_;
  const GenerationOptions& options_;
  Schedule schedule_;
};

}  // namespace

std::vector<Completion> generate(const Engine& engine, const ModelShare& share, std::span<const Request> requests,
                                 const GenerationOptions& options) {
  const Generator generator(engine, share, options);
  std::vector<Completion> completions(requests.size());
  for (size_t first = 0; first < requests.size() && options.max_new_tokens > 0; first += options.batch_size) {
    const size_t count = std::min<size_t>(options.batch_size, requests.size() - first);
    generator.complete(requests.subspan(first, count), std::span(completions).subspan(first, count));
  }
  generator.serve_other_ranks();
  return completions;
}

}  // namespace drover
