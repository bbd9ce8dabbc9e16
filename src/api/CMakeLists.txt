# The program has the same objects, so that it needs no library of ours beside it.
file(GLOB sources CONFIGURE_DEPENDS *.cpp *.h)
add_library(drover_api OBJECT ${sources})
target_include_directories(drover_api PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(drover_api PUBLIC drover_train)
set_source_files_properties(process.cpp PROPERTIES COMPILE_DEFINITIONS DROVER_VERSION="${PROJECT_VERSION}")

add_library(drover_shared SHARED)
target_link_libraries(drover_shared PRIVATE drover_api)
target_link_options(drover_shared PRIVATE LINKER:--exclude-libs,ALL)
target_include_directories(drover_shared INTERFACE $<INSTALL_INTERFACE:include>)
target_compile_features(drover_shared INTERFACE cxx_std_17)
set_target_properties(drover_shared PROPERTIES OUTPUT_NAME drover EXPORT_NAME drover SOVERSION ${PROJECT_VERSION_MAJOR})
