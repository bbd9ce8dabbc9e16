// AutoTokenizer's choice of a class, and the pipeline that each class builds.
#include "data/tokenizer/tokenizer_class.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "base/json.h"

namespace drover::data::tokenizing {
namespace {

constexpr std::string_view generic_class = "PreTrainedTokenizer";

// Model types, between spaces, and the class that transformers registers for them.
constexpr std::pair<std::string_view, std::string_view> registered_classes[] = {
    {generic_class,
     " aria flex_olmo glm glm4 glm4_moe glm4_moe_lite gpt_bigcode granite granitemoe granitemoehybrid granitemoeshared"
     " kimi_linear mimo_v2_flash ministral ministral3 mistral mistral3 mixtral olmo2 olmo3 olmo_hybrid persimmon"
     " pixtral stablelm arctic chatlm deepseek_v2 deepseek_v3 deepseek_v32 deepseek_v4 ernie4_5 ernie4_5_moe"
     " hyperclovax internlm2 jamba llava llava_next minicpm3 minimax_m2 modernbert nemotron phi3 phimoe smolvlm "},
    {"GPT2Tokenizer", " codegen dbrx gpt2 gpt_neo gptj jais2 opt phi starcoder2 "},
    {"GPTNeoXTokenizer", " falcon_mamba gpt_neox mamba mamba2 mpt olmo olmoe rwkv xlstm "},
    {"Qwen2Tokenizer", " qwen2 qwen2_5_vl qwen2_moe qwen2_vl qwen3 qwen3_moe qwen3_next qwen3_vl qwen3_vl_moe "},
    {"Qwen3_5Tokenizer", " qwen3_5 qwen3_5_moe qwen3_5_text "},
    {"GemmaTokenizer", " gemma gemma2 gemma3 gemma3_text gemma3n gemma3n_text recurrent_gemma "},
    {"CodeLlamaTokenizer", " code_llama "},
    {"CohereTokenizer", " cohere cohere2 "},
    {"RobertaTokenizer", " bart roberta "},
};

bool lists(std::string_view names, std::string_view name) {
  return names.find(fmt::format(" {} ", name)) != std::string_view::npos;
}

std::string_view registered_class(std::string_view model_type) {
  for (const auto& [name, model_types] : registered_classes) {
    if (lists(model_types, model_type)) return name;
  }
  return "";
}

// transformers knows some repositories by name to state the wrong class. A folder in the Hub's cache shows the name.
bool is_known_to_misname_its_class(const fs::path& folder) {
  std::string path = folder.string();
  std::ranges::transform(path, path.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return std::ranges::any_of(
      std::array{"deepseek-ai--deepseek-r1-distill-llama-", "deepseek-ai--deepseek-coder-",
                 "allenai--dolma2-tokenizer/"},
      [&](const char* name) { return path.find(fmt::format("models--{}", name)) != std::string::npos; });
}

Json step(std::string_view type, const Json& options = Json::object()) {
  Json result = {{"type", type}};
  result.update(options);
  return result;
}

Json byte_level(bool add_prefix_space, bool use_regex) {
  return step("ByteLevel", {{"add_prefix_space", add_prefix_space}, {"trim_offsets", true}, {"use_regex", use_regex}});
}

Json replace(std::string_view from, std::string_view to) {
  return step("Replace", {{"pattern", {{"String", from}}}, {"content", to}});
}

Json split(std::string_view kind, std::string_view pattern, std::string_view behavior) {
  return step("Split", {{"pattern", {{kind, pattern}}}, {"behavior", behavior}, {"invert", false}});
}

void build_gpt2(Json& pipeline, const Setting& config) {
  pipeline["normalizer"] = nullptr;
  pipeline["pre_tokenizer"] = byte_level(config["add_prefix_space"].flag_or(false), true);
  pipeline["decoder"] = byte_level(true, true);
  pipeline["model"] = step("BPE");
}

void build_gpt_neox(Json& pipeline, const Setting& config) {
  build_gpt2(pipeline, config);
  pipeline["normalizer"] = step("NFC");
  pipeline["post_processor"] = nullptr;
}

// `letters` is the inside of a character class.
void build_qwen(Json& pipeline, const Setting& config, std::string_view letters) {
  const std::string words = fmt::format(
      R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?{}+|\p{{N}}| ?[^\s{}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
      letters == R"(\p{L})" ? std::string(letters) : fmt::format("[{}]", letters), letters);
  const Json steps = {split("Regex", words, "Isolated"), byte_level(config["add_prefix_space"].flag_or(false), false)};
  build_gpt2(pipeline, config);
  pipeline["normalizer"] = step("NFC");
  pipeline["pre_tokenizer"] = step("Sequence", {{"pretokenizers", steps}});
}

void build_qwen2(Json& pipeline, const Setting& config) { build_qwen(pipeline, config, R"(\p{L})"); }
void build_qwen3_5(Json& pipeline, const Setting& config) { build_qwen(pipeline, config, R"(\p{L}\p{M})"); }

void build_sentencepiece(Json& pipeline) {
  pipeline["decoder"] = step("Sequence", {{"decoders", {replace("▁", " "), step("ByteFallback"), step("Fuse")}}});
  pipeline["model"] = step("BPE", {{"fuse_unk", true}, {"byte_fallback", true}});
}

void build_metaspace(Json& pipeline, std::string_view scheme, bool strips_first_space) {
  build_sentencepiece(pipeline);
  pipeline["normalizer"] = nullptr;
  pipeline["pre_tokenizer"] = step("Metaspace", {{"replacement", "▁"}, {"prepend_scheme", scheme}, {"split", false}});
  if (strips_first_space)
    pipeline["decoder"]["decoders"] += step("Strip", {{"content", " "}, {"start", 1}, {"stop", 0}});
}

std::string unknown_token(const Setting& config) {
  const Setting unknown = config["unk_token"];
  return unknown.is_object() ? unknown["content"].text() : unknown.text_or("<unk>");
}

void build_llama(Json& pipeline, const Setting& config) {
  const bool add_prefix_space = config["add_prefix_space"].flag_or(true);
  const char* scheme = !add_prefix_space ? "never" : config["legacy"].flag_or(false) ? "always" : "first";
  build_metaspace(pipeline, scheme, add_prefix_space);
}

void build_code_llama(Json& pipeline, const Setting& config) {
  build_metaspace(pipeline, config["add_prefix_space"].flag_or(true) ? "first" : "never", true);
  pipeline["model"]["unk_token"] = unknown_token(config);
}

void build_gemma(Json& pipeline, const Setting& config) {
  build_sentencepiece(pipeline);
  pipeline["normalizer"] = replace(" ", "▁");
  pipeline["pre_tokenizer"] = split("String", " ", "MergedWithPrevious");
  pipeline["model"]["unk_token"] = unknown_token(config);
}

std::optional<TokenizerClass> class_named(std::string name) {
  if (name.ends_with("Fast")) name.resize(name.size() - 4);
  using enum Alphabet;
  using NamedTokens = decltype(TokenizerClass::default_tokens);
  const auto roles = [](const char* bos, const char* eos, const char* unknown, const NamedTokens& others) {
    NamedTokens tokens = {{"bos_token", bos}, {"eos_token", eos}, {"unk_token", unknown}};
    tokens.insert(tokens.end(), others.begin(), others.end());
    return tokens;
  };
  const auto pad = [](const char* token) { return NamedTokens{{"pad_token", token}}; };
  const char* end = "<|endoftext|>";
  if (name == "GPT2Tokenizer") return TokenizerClass{name, build_gpt2, bytes, roles(end, end, end, pad(""))};
  if (name == "GPTNeoXTokenizer")
    return TokenizerClass{name, build_gpt_neox, bytes, roles(end, end, end, pad("<|padding|>"))};
  if (name == "Qwen2Tokenizer") return TokenizerClass{name, build_qwen2, bytes, roles("", end, end, pad(end)), true};
  if (name == "Qwen3_5Tokenizer") return TokenizerClass{name, build_qwen3_5, bytes, roles("", end, end, pad(end))};
  if (name == "LlamaTokenizer")
    return TokenizerClass{name, build_llama, sentencepiece, roles("<s>", "</s>", "<unk>", {})};
  if (name == "CodeLlamaTokenizer") {
    const NamedTokens infilling = {{"prefix_token", "▁<PRE>"},
                                   {"middle_token", "▁<MID>"},
                                   {"suffix_token", "▁<SUF>"},
                                   {"eot_token", "▁<EOT>"},
                                   {"fill_token", "<FILL_ME>"}};
    return TokenizerClass{name, build_code_llama, sentencepiece, roles("<s>", "</s>", "<unk>", infilling)};
  }
  if (name == "GemmaTokenizer") {
    const NamedTokens others = {{"pad_token", "<pad>"}, {"mask_token", "<mask>"}};
    return TokenizerClass{name, build_gemma, sentencepiece, roles("<bos>", "<eos>", "<unk>", others)};
  }
  if (name == generic_class || lists(" TokenizersBackend PythonBackend BloomTokenizer ", name)) {
    return TokenizerClass{plain_class};
  }
  return std::nullopt;
}

bool has_byte_level_step(const Json& stage) {
  if (stage.is_object() && stage.value("type", Json()) == "ByteLevel") return true;
  return stage.is_structured() && std::ranges::any_of(stage, has_byte_level_step);
}

bool fits(const TokenizerClass& tokenizer_class, const Json& pipeline) {
  if (has_byte_level_step(pipeline.value("pre_tokenizer", Json())) ||
      has_byte_level_step(pipeline.value("decoder", Json()))) {
    return tokenizer_class.alphabet != Alphabet::sentencepiece;
  }
  return tokenizer_class.alphabet != Alphabet::bytes || pipeline["model"].value("byte_fallback", Json()) != true;
}

}  // namespace

std::string imposed_class(std::string_view model_type) {
  const std::string_view registered = registered_class(model_type);
  const bool is_imposed = registered == generic_class || lists(" qwen2 qwen3_5 qwen3_5_moe ", model_type);
  return is_imposed ? class_named(std::string(registered)).value().name : "";
}

ClassChoice choose_class(const fs::path& folder, const Json& pipeline, const Setting& tokenizer_config,
                         const Setting& model_config) {
  const std::string model_type = model_config["model_type"].text_or("");
  const std::string_view registered = registered_class(model_type);
  const Setting stated =
      (tokenizer_config["tokenizer_class"].is_null() ? model_config : tokenizer_config)["tokenizer_class"];
  const Setting auto_map = tokenizer_config["auto_map"];
  const bool has_own_code = auto_map.is_list() || !auto_map["AutoTokenizer"].is_null();

  std::string name = stated.text_or(registered.empty() ? generic_class : registered);
  if (!has_own_code) {
    if (!imposed_class(model_type).empty()) name = registered;
    if (is_known_to_misname_its_class(folder)) name = generic_class;
  }
  const std::optional<TokenizerClass> asked = class_named(name);
  if (!asked) {
    (stated.is_null() ? model_config["model_type"] : stated)
        .reject(
            fmt::format("asks for {}, which Drover does not implement", name),
            "To use tokenizer.json as it is, set tokenizer_class in tokenizer_config.json to PreTrainedTokenizerFast");
  }
  ClassChoice choice{*asked, class_named(stated.text_or(""))};
  if (choice.stated && !fits(*choice.stated, pipeline)) choice.stated.reset();
  if (!fits(*asked, pipeline)) {
    choice.used = {plain_class};
    choice.misfit = asked->name;
  }
  return choice;
}

bool patches_mistral_regex(const Setting& tokenizer_config, const Setting& model_config, int64_t vocabulary_size) {
  if (!tokenizer_config["fix_mistral_regex"].flag_or(false) || vocabulary_size <= 100'000 || model_config.is_null()) {
    return false;
  }
  const std::string version = model_config["transformers_version"].text_or("");
  return version.empty() || (version.starts_with("4.") && lists(" mistral mistral3 voxtral ministral pixtral ",
                                                                model_config["model_type"].text_or("mistral")));
}

}  // namespace drover::data::tokenizing
