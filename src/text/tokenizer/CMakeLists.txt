drover_library(text_tokenizer PUBLIC drover_base PRIVATE PkgConfig::oniguruma PkgConfig::utf8proc simdjson::simdjson)
