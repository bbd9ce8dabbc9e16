drover_library(PUBLIC drover_base PRIVATE PkgConfig::utf8proc)
