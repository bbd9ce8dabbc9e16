drover_library(PUBLIC fmt::fmt nlohmann_json::nlohmann_json PRIVATE OpenSSL::Crypto PkgConfig::utf8proc ${CMAKE_DL_LIBS})
