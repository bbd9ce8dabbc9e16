drover_library(PUBLIC drover_data PRIVATE PkgConfig::oniguruma)
