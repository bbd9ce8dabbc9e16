drover_library(PUBLIC drover_config PRIVATE PkgConfig::image_codecs)
