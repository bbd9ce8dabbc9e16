drover_library(PUBLIC fmt::fmt nlohmann_json::nlohmann_json PRIVATE OpenSSL::Crypto PkgConfig::utf8proc ${CMAKE_DL_LIBS})
configure_file(${PROJECT_SOURCE_DIR}/python/drover/functions.py ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/drover_functions.py COPYONLY)
configure_file(${PROJECT_SOURCE_DIR}/python/drover/tools.py ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/drover_tools.py COPYONLY)
