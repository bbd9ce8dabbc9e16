if(NOT DROVER_WITH_ARROW)
  file(REMOVE ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/libdrover_arrow.so)
  return()
endif()

# Arrow brings some 130 shared libraries and 30 MiB of memory with it, so it is loaded only when a file needs it.
file(GLOB sources CONFIGURE_DEPENDS *.cpp *.h)
add_library(drover_arrow MODULE ${sources})
set_target_properties(drover_arrow PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}
                                              CXX_VISIBILITY_PRESET hidden)
target_include_directories(drover_arrow PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(drover_arrow PRIVATE Arrow::arrow_shared Parquet::parquet_shared nlohmann_json::nlohmann_json)
