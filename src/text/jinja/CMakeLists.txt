drover_library(text_jinja PUBLIC drover_base PRIVATE PkgConfig::utf8proc)
