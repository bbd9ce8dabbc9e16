// Shows what llama.cpp makes of a GGUF file. Standard input is a JSON object with `texts` to tokenize and `ids` to give
// logits for. The answer has their `tokens`, the `logits`, the `stop_tokens` and the `template`.
#include <llama.h>

#include <iostream>
#include <nlohmann/json.hpp>

namespace {

using nlohmann::json;

// Its tools keep keys and values in fp16, which would hide small errors.
json logits_of(llama_model* model, const std::vector<llama_token>& ids) {
  const auto count = static_cast<int32_t>(ids.size());
  llama_context_params options = llama_context_default_params();
  options.n_ctx = options.n_batch = options.n_ubatch = count;
  options.n_threads = options.n_threads_batch = 1;
  options.type_k = options.type_v = GGML_TYPE_F32;
  options.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
  llama_context* const context = llama_init_from_model(model, options);
  llama_batch batch = llama_batch_init(count, 0, 1);
  for (int32_t& at = batch.n_tokens; at < count; ++at) {
    batch.token[at] = ids[at];
    batch.pos[at] = at;
    batch.n_seq_id[at] = 1;
    batch.seq_id[at][0] = 0;
    batch.logits[at] = 1;
  }
  if (context == nullptr || llama_decode(context, batch) != 0) return nullptr;
  const float* const logits = llama_get_logits(context);
  return std::vector(logits, logits + int64_t{count} * llama_vocab_n_tokens(llama_model_get_vocab(model)));
}

json answer(llama_model* model, const json& request) {
  const llama_vocab* const vocabulary = llama_model_get_vocab(model);
  const char* const chat = llama_model_chat_template(model, nullptr);
  json result = {{"template", chat != nullptr ? json(chat) : json()}};
  for (const json& item : request.at("texts")) {
    const std::string text = item;
    std::vector<llama_token> ids(4 * text.size() + 2);
    ids.resize(llama_tokenize(vocabulary, text.data(), static_cast<int32_t>(text.size()), ids.data(),
                              static_cast<int32_t>(ids.size()), true, true));
    result["tokens"].push_back(ids);
  }
  for (llama_token id = 0; id < llama_vocab_n_tokens(vocabulary); ++id) {
    if (llama_vocab_is_eog(vocabulary, id)) result["stop_tokens"].push_back(id);
  }
  if (!request.at("ids").empty()) result["logits"] = logits_of(model, request.at("ids"));
  return result;
}

}  // namespace

int main(int /*count*/, char** words) try {
  std::array<ggml_backend_dev_t, 1> only_the_cpu{};
  llama_model_params options = llama_model_default_params();
  options.devices = only_the_cpu.data();
  llama_model* const model = llama_model_load_from_file(words[1], options);
  if (model == nullptr) return 1;
  std::cout << answer(model, json::parse(std::cin));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
