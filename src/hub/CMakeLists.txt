drover_library(hub PUBLIC drover_base PRIVATE CURL::libcurl)
