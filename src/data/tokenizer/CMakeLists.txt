drover_library(PUBLIC drover_base PRIVATE PkgConfig::oniguruma PkgConfig::utf8proc simdjson::simdjson)
