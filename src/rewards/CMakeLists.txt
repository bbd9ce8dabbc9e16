drover_library(rewards PUBLIC drover_data PRIVATE PkgConfig::oniguruma)
