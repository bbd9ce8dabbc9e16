drover_library(PUBLIC drover_config
               PRIVATE drover_hub simdjson::simdjson Iconv::Iconv ZLIB::ZLIB PkgConfig::zstd ${CMAKE_DL_LIBS})
if(DROVER_WITH_ARROW)
  add_dependencies(drover_data_files drover_arrow)
endif()
